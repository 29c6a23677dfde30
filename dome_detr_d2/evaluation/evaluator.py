"""The Detectron2 evaluator."""

import logging
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.data import MetadataCatalog
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from ..data.datasets.catalog import get_records
from ..errors import UserError
from ..io.files import write_json
from ..io.pictures import remove_pictures
from ..io.results import remove_visdrone_results, write_coco_results, write_visdrone_results
from ..structures.classes import VISDRONE_CLASSES, Classes
from ..structures.detections import Detections
from .coverage import coverage
from .protocols import get_protocol, protocol_for
from .scoring import Scores, in_scoring_order, score

logger = logging.getLogger(__name__)


@dataclass
class Outcome:
    detections: Detections
    scores: Scores
    counts: np.ndarray  # (images, 3): queries, active windows and objects. Empty for another detector's outputs.


class TinyObjectEvaluator(DatasetEvaluator):
    """Scores every image of a registered dataset once, however the images were shared between ranks.

    Args:
        protocol: a key of PROTOCOLS, or "auto": a benchmark's own, and else `protocol_for` the dataset.
        output_dir: where to write the detections and the scores, if anywhere.

    Attributes:
        outcome: the results of the last `evaluate`, on the main rank.
    """

    def __init__(self, *, dataset_name: str, protocol: str = "aitod", output_dir: str | None = None) -> None:
        self.dataset_name = dataset_name
        self.output_dir = output_dir
        records = get_records(dataset_name)
        if len({record.get("image_id") for record in records} - {None}) < len(records):
            raise UserError(f"To be scored, every image of {dataset_name} needs an image_id of its own.")
        self.records = in_scoring_order(records)
        if protocol == "auto":
            protocol = MetadataCatalog.get(dataset_name).get("protocol", protocol)
        self.protocol = protocol_for(self.records) if protocol == "auto" else get_protocol(protocol)
        self.classes = Classes.from_metadata(MetadataCatalog.get(dataset_name))
        self._index_of = {record["image_id"]: i for i, record in enumerate(self.records)}
        self.reset()

    def reset(self) -> None:
        self.outcome: Outcome | None = None
        self._detections: dict[int, Detections] = {}
        self._counts: dict[int, tuple[int, ...]] = {}

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        for item, output in zip(inputs, outputs, strict=True):
            image = self._index_of[item["image_id"]]
            self._detections[image] = Detections.from_instances(output["instances"], image)
            if "num_queries" in output:
                looked_at = output.get("looked_at", np.array([[0, 0, 1, 1]]))
                seen = coverage(self.records[image], output["instances"].image_size, looked_at)
                self._counts[image] = output["num_queries"], output["num_windows"], *seen

    def evaluate(self) -> dict[str, dict[str, float]]:
        """On the main rank, the defined metrics under "bbox", in percent as is usual in Detectron2."""
        by_rank = comm.gather((self._detections, self._counts))
        if not comm.is_main_process():
            return {}
        found = {image: own for detections, _ in by_rank for image, own in detections.items()}
        by_image = [found.get(image) or Detections.join([]) for image in range(len(self.records))]
        if self.output_dir is not None:
            self._write_detections(by_image, Path(self.output_dir))

        detections = Detections.join(by_image)
        scores = score(self.records, detections, self.classes.names, self.protocol)
        logger.info(f"{self.dataset_name}, {len(self.records)} images. {scores}\n")
        counts = sorted(pair for _, counts in by_rank for pair in counts.items())
        rows = [(*own[:2], len(self.records[image].get("annotations", []))) for image, own in counts]
        self.outcome = Outcome(detections, scores, np.array(rows))
        usage = query_statistics(*self.outcome.counts.T) if rows else {}
        if usage:
            looked_at, area, outside = np.sum([own[2:] for _, own in counts], axis=0).tolist()
            usage |= {"looked_at": looked_at / area, "objects_outside": outside}
            logger.info(
                "An image has {queries_mean:.1f} ± {queries_std:.1f} queries and {windows_mean:.1f} ± "
                "{windows_std:.1f} active windows. Query Ample Rate: {QAR:.1%}. The model looked at {looked_at:.1%} of "
                "the area, and {objects_outside} objects lay outside it.".format(**usage)
            )
        if self.output_dir is not None:
            write_json(asdict(scores) | {"queries": usage}, Path(self.output_dir) / "scores.json")

        fractions = scores.metrics | {f"AP-{name}": row["AP"] for name, row in scores.per_class.items()}
        percent = {name: 100 * value for name, value in fractions.items() if not math.isnan(value)}
        shares = ("QAR", "looked_at")
        return {"bbox": percent | {name: 100 * value if name in shares else value for name, value in usage.items()}}

    def _write_detections(self, by_image: list[Detections], folder: Path) -> None:
        write_coco_results(
            zip(({"image_id": record["image_id"]} for record in self.records), by_image, strict=True),
            [{"category_id": category} for category in self.classes.ids],
            folder / "coco_instances_results.json",
        )
        # Remove an earlier evaluation's files, which could be mistaken for this one's.
        remove_pictures((folder / "pictures").glob("*"))
        remove_visdrone_results(folder / "visdrone")
        # VisDrone's files are named by image, so they cannot hold a record that is only a window of an image.
        if self.classes.names == VISDRONE_CLASSES.names and not any("window" in record for record in self.records):
            stems = (Path(record["file_name"]).stem for record in self.records)
            write_visdrone_results(zip(stems, by_image, strict=True), folder / "visdrone")


def query_statistics(queries: np.ndarray, windows: np.ndarray, objects: np.ndarray) -> dict[str, float]:
    """Table 7, from counts for each image. QAR (equation 16) is the share with more queries than objects."""
    return {
        "queries_mean": float(queries.mean()),
        "queries_std": float(queries.std()),
        "windows_mean": float(windows.mean()),
        "windows_std": float(windows.std()),
        "QAR": float((queries > objects).mean()),
    }
