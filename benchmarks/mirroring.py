"""Whether `--flip auto` makes the better choice: the default network with and without mirroring.

python benchmarks/mirroring.py FOLDER... `auto` trains exactly as the fixed choice that it makes.
"""

import argparse
import statistics
import tempfile

import robustnas

# What `run --max-params 64000` builds for 32×32 images.
NETWORK = "Residual(stem=2, depths=[1, 1, 1], widths=[16, 32, 52], block='basic', activation='silu', head=2)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--image-size", default="32")
    options = parser.parse_args()
    for name in options.data:
        data = robustnas.load_data(name, image_size=options.image_size)
        print(f"{name}: auto is {'on' if data.flips else 'off'}, since {data.flip_reason}", flush=True)
        for flip in ("true", "false"):
            figures = []
            for seed in range(options.seeds):
                with tempfile.TemporaryDirectory() as out:
                    result = robustnas.train(
                        NETWORK,
                        data=data,
                        recipe=f"rapid:flip={flip}",
                        epochs=options.epochs,
                        attacks=["clean", "pgd-linf"],
                        seed=seed,
                        workers=1,
                        out=out,
                    )
                figures.append(result.accuracy)
            for attack in ("clean", "pgd-linf"):
                values = [100 * each[attack] for each in figures]
                seeds = " ".join(f"{value:.1f}" for value in values)
                print(f"  flip={flip:5} {attack:8} {statistics.mean(values):.1f} ({seeds})", flush=True)


if __name__ == "__main__":
    main()
