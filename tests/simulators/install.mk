# MetaDrive's pygame and the others' pygame-ce write the same files. All run on pygame-ce, so it goes in last.
.venv/.simulators: .venv/.dev
	$(PIP) --editable '.[metadrive,mujoco,highway,pettingzoo,atari,mlflow,wandb]' --group simulators
	$(PIP) --force-reinstall --no-deps pygame-ce
	touch $@

# RL Zoo and gymnax want older Pillow and Gymnasium. They go in an environment of their own, which sees all the rest.
.venv-frameworks/.installed: .venv/.simulators
	$(BIN)/python -m venv --clear --without-pip .venv-frameworks
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> "$$(.venv-frameworks/bin/python -c 'import site; print(site.getsitepackages()[0])')/shared.pth"
	.venv-frameworks/bin/python -m pip install --quiet --no-compile --constraint constraints.txt --group frameworks
	touch $@
