"""The names by which a sweep's captures, and the columns of a table of results, are known."""

import re

STEP = re.compile(r"(\w*_)?((time)?steps?|checkpoint|ckpt|epochs?|iter(ations?)?|updates?|frames?)", re.IGNORECASE)
RUN = re.compile(r"\w*seed\w*|run(_id)?|trial|replicate", re.IGNORECASE)
TASK = re.compile(r"task(_id|_name)?|env(_id|_name|ironment)?|game", re.IGNORECASE)
METHOD = re.compile(r"method|algo(rithm)?|agent|policy|model", re.IGNORECASE)
SETTING = re.compile(
    r"(\w+_)?(lr|learning_rate|batch_size|weight_decay|dropout|coef|gamma|hidden_size|num_layers|optimizer)"
    r"|clip_range|split|phase|config|variant|ablation",
    re.IGNORECASE,
)
