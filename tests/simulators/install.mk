.venv/.simulators: .venv/.dev
	$(PIP) --editable '.[metadrive,mujoco,highway,pettingzoo]'
	touch $@
