"""Results as runs in TensorBoard, MLflow and Weights & Biases."""
