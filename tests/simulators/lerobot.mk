# LeRobot needs Python 3.12 and torchvision. conda-forge has CPU builds of both torch and that, at a third of PyPI's size.
.PHONY: test-lerobot
test-simulators: test-lerobot

test-lerobot: .venv-lerobot/.rollbook
	HF_HUB_OFFLINE=1 .venv-lerobot/bin/python -m pytest -q -m simulators tests/simulators/test_lerobot.py

.venv-lerobot/.rollbook: pyproject.toml
	micromamba create --quiet --yes --prefix $(abspath .venv-lerobot) --override-channels --channel conda-forge \
		python=3.12 'pip>=25.1' 'pytorch=*=cpu*' 'torchvision=*=cpu*'
	.venv-lerobot/bin/python -m pip install --quiet --editable '.[lerobot]' 'lerobot[pusht]==0.7.1' --group test
	touch $@
