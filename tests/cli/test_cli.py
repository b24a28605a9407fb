import subprocess
import sys

import pytest

from imgflow.cli.main import COMMANDS


def test_the_first_help_imports_no_torch():
    script = "import sys; from imgflow.cli.main import main; main(['--help']); sys.exit('torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0 and all(name in done.stdout for name in COMMANDS)


def test_the_help_of_train_imports_no_model_library():
    heavy = "{'diffusers.models', 'transformers.models.bert.modeling_bert', 'ot', 'sklearn', 'matplotlib'}"
    script = f"import sys, imgflow.cli.main as m; m.main(['train', '-h']); assert not {heavy} & set(sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0 and "model.channels" in done.stdout


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help_with_examples(cli, name):
    assert f"examples:\n  imgflow {name}" in cli(name, "--help").out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("trian", "Did you mean train?"),
        ("train train.setps=3", "Did you mean train.steps?"),
        ("train recipe=images data.source=nowhere", "nowhere does not exist"),
        ("train recipe=text_small data.source=nowhere.csv", "nowhere.csv does not exist"),
        ("sample nowhere out=a.png", "nowhere does not exist"),
        ("sample . out=a.png", "not a run or a model"),
        ("sample out=a.png", "Give one MODEL"),
        ("sample model --n 4", "key=value"),
        ("eval nowhere", "nowhere does not exist"),
        ("study tabel1", "Did you mean table1?"),
        ("study table1 shard=2/2", "from 0 to N-1"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(cli, words, message):
    (line,) = cli(*words.split(), status=2).err.splitlines()
    assert message in line
