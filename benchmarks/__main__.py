"""Times us and a peer in turn, each in a process of its own, and prints medians and ratios.

"a / b" is ours / the peer's. The peer is libreyolo's port of the authors' code:

    ./run python -m pip install --no-deps --target PEER libreyolo==1.6.0 mss requests typer certifi urllib3
    ./run python -m benchmarks --peer PEER --visdrone datasets/visdrone/VisDrone2019-DET-train

The second peer is YOLO26n:

    ./run python -m pip install --no-deps --target YOLO ultralytics==8.4.190 ultralytics-thop polars \\
        polars-runtime-32 psutil requests urllib3 charset-normalizer
    ./run python -m benchmarks --only yolo --yolo YOLO --checkpoint model_final.pth --dataset DIR
"""

import argparse
from pathlib import Path

from tabulate import tabulate

from . import export, inference, mapper, training, yolo

PARTS = {"inference": inference, "training": training, "mapper": mapper, "export": export, "yolo": yolo}
_NEEDS = {
    "inference": ["peer"],
    "training": ["peer"],
    "mapper": ["visdrone"],
    "export": ["peer", "visdrone"],
    "yolo": ["yolo", "checkpoint", "dataset"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", metavar="DIR", help="where libreyolo is installed")
    parser.add_argument("--visdrone", type=Path, metavar="DIR", help="a split's folder, for the rows on real images")
    parser.add_argument("--yolo", metavar="DIR", help="where ultralytics is installed")
    parser.add_argument("--checkpoint", type=Path, metavar="FILE", help="a trained N, to race YOLO26n")
    parser.add_argument("--dataset", type=Path, metavar="DIR", help="its dataset, whose images have one size")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", default="tf32", help="our Predictor's. Our training uses train.precision=auto")
    parser.add_argument("--compile", action="store_true", help="torch.compile for our side")
    parser.add_argument("--repeats", type=int, default=5, help="timed turns; half as many for the slow parts")
    args = parser.parse_args()

    for name in args.only:
        print(PARTS[name].__doc__.strip(), end="\n\n", flush=True)
        if missing := [f"--{option}" for option in _NEEDS[name] if vars(args)[option] is None]:
            print(f"Not run: it needs {' and '.join(missing)}.", end="\n\n")
        else:
            print(tabulate(PARTS[name].rows(args), headers="keys", floatfmt=".3f"), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
