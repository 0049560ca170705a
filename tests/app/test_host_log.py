import re
from pathlib import Path

import jobyard
from jobyard.model.config import LOG_AREAS


def test_every_logger_is_an_area_whose_level_can_be_set():
    sources = "".join(path.read_text("utf-8") for path in Path(jobyard.__file__).parent.rglob("*.py"))
    assert set(re.findall(r'getLogger\("jobyard\.(\w+)"\)', sources)) <= set(LOG_AREAS)
