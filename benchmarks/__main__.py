"""Times us and a peer in turn, each in a process of its own, and prints medians and ratios.

"a / b" is ours / the peer's. The peer is libreyolo's port of the authors' code:

    ./run python -m pip install --no-deps --target PEER libreyolo==1.6.0 mss requests typer certifi urllib3
    ./run python -m benchmarks --peer PEER --visdrone datasets/visdrone/VisDrone2019-DET-train
"""

import argparse
from pathlib import Path

from tabulate import tabulate

from . import export, inference, mapper, training

PARTS = {"inference": inference, "training": training, "mapper": mapper, "export": export}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", required=True, metavar="DIR", help="where libreyolo is installed")
    parser.add_argument("--visdrone", type=Path, metavar="DIR", help="a split's folder, for the rows on real images")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", default="tf32", help="our Predictor's. Our training uses train.precision=auto")
    parser.add_argument("--compile", action="store_true", help="torch.compile for our side")
    parser.add_argument("--repeats", type=int, default=5, help="timed turns; half as many for the slow parts")
    args = parser.parse_args()

    for name in args.only:
        print(PARTS[name].__doc__.strip(), end="\n\n", flush=True)
        if name in ("mapper", "export") and args.visdrone is None:
            print("Not run: it needs --visdrone.")
        else:
            print(tabulate(PARTS[name].rows(args), headers="keys", floatfmt=".3f"), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
