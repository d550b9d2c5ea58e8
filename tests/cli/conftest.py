import json
import warnings
from types import SimpleNamespace

import pytest

from fluidjax import cli


@pytest.fixture
def fluidjax(capsys, monkeypatch, tmp_path):
    """Runs a command in this process, in an empty folder, without its process-wide settings."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli.process, "tune_memory", lambda: None)
    monkeypatch.setattr(cli.process, "configure_cache", lambda enabled: None)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as exit:
            cli.main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert exit.value.code == status, out + err
        return SimpleNamespace(out=out, err=err, json=lambda: json.loads(out))

    return run
