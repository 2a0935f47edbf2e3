"""Whatever happens to one file of a run folder, a repeat gives the right result or a named error."""

import json
import random
import shutil

import pytest

from robustnas.cli.main import main
from tests.support import CELL, DEAD_BRANCH

SIZE = ["--cells=1", "--channels=4"]
TRAINING = ["--recipe=fast:batch_size=32:validation_images=8", "--epochs=1", "--images=12"]
COMMANDS = {
    "score": ["score", CELL, DEAD_BRANCH, "--proxy=naswot,params", *SIZE],
    "search": ["search", "--space=nb201", "--evaluator=supernet", "--attacks=clean", "--budget=4", *SIZE],
    "train": ["train", CELL, *TRAINING, *SIZE],
    "evaluate": ["evaluate", "MODEL", "--attacks=clean,pgd-linf:steps=2", "--batch-size=16"],
    "transfer": ["transfer", "MODEL", "MODEL", "--attack=pgd-linf:steps=2"],
    "compare": ["compare", CELL, "--attacks=clean,fgsm", *TRAINING, *SIZE],
    "run": ["run", "--budget=2", "--max-params=3000", "--epochs=2", "--images=12", "--tradeoff=0"],
    "run by proxy": ["run", "--method=proxy", "--budget=3", "--tradeoff=none", *TRAINING, "--channels=4"],
}
COMMANDS["search"] += ["--epochs=1", "--images=12"]
DRAWS = 5
HARMS = ("delete", "empty", "cut", "zero", "flip", "digit", "braces", "another run's", "another file's")


def harmed(content, harm, rng):
    start = rng.randrange(len(content))
    if harm == "digit":  # the likeliest to leave valid JSON with a wrong figure
        start = rng.choice([index for index, byte in enumerate(content) if 48 <= byte <= 57])
    flipped = content[:start] + bytes([content[start] ^ 1]) + content[start + 1 :]
    return {
        "empty": b"",
        "cut": content[:start],
        "zero": content[:start] + bytes(len(content) - start),
        "flip": flipped,
        "digit": flipped,
        "braces": b"{}\n",
    }[harm]


def figures(value):
    """A result without its timings."""
    if isinstance(value, dict):
        timed = [key for key in value if "seconds" in key or "latency" in key or key in ("speed", "plan")]
        return {key: figures(item) for key, item in value.items() if key not in timed}
    return [figures(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.slow
def test_one_file_is_damaged_deleted_or_swapped(name, tmp_path, data, trained, cli, capsys):
    out, whole, other = (tmp_path / folder for folder in ("out", "whole", "other"))
    command = [str(trained) if word == "MODEL" else word for word in COMMANDS[name]]
    command += [f"--data={data}", "--workers=1", "--json"]
    cli(*command, "--seed=1", f"--out={other}")
    right = figures(cli(*command, f"--out={out}"))
    assert figures(cli(*command, f"--out={out}")) == right
    shutil.copytree(out, whole)
    files = sorted(path.relative_to(whole) for path in whole.rglob("[!.]*") if path.is_file())
    cases, rng = [(file, harm) for file in files for harm in HARMS], random.Random(name)

    def outcome(arguments):
        """Any other exception would reach the user as a traceback, and fails the test."""
        with pytest.raises(SystemExit) as ending:
            main(arguments)
        printed = capsys.readouterr()
        if ending.value.code:
            assert ending.value.code == 2 and str(out) in printed.err.partition("Error: ")[2], printed.err
            return None
        return json.loads(printed.out)

    for file, harm in rng.sample(cases, min(DRAWS, len(cases))):
        shutil.rmtree(out)
        shutil.copytree(whole, out)
        if harm == "delete":
            (out / file).unlink()
        elif harm == "another run's":
            shutil.copyfile(other / file, out / file)
        elif harm == "another file's":
            kin = [each for each in files if each != file and each.suffix == file.suffix]
            shutil.copyfile(whole / rng.choice(kin or files), out / file)
        else:
            (out / file).write_bytes(harmed((whole / file).read_bytes(), harm, rng))
        if (result := outcome([*command, f"--out={out}"])) is not None:
            assert figures(result) == right, (file, harm)
            assert json.loads((out / "result.json").read_text()) == result, (file, harm)
            for model in whole.rglob("model.safetensors"):
                assert (out / model.relative_to(whole)).read_bytes() == model.read_bytes(), (file, harm)
