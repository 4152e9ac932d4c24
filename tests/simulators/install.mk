# MetaDrive's pygame and the others' pygame-ce write the same files. All run on pygame-ce, so it goes in last.
.venv/.simulators: .venv/.dev
	$(PIP) --editable '.[metadrive,mujoco,highway,pettingzoo,mlflow,wandb]' --group simulators
	$(PIP) --force-reinstall --no-deps pygame-ce
	touch $@
