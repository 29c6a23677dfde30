"""The Detectron2 evaluator."""

import logging
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from detectron2.data import MetadataCatalog
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from ..data.classes import Classes
from ..data.registration import get_records
from ..files import write_json
from .protocols import get_protocol
from .results import write_coco_results
from .scoring import in_scoring_order, score
from .tables import Detections

logger = logging.getLogger(__name__)


class TinyObjectEvaluator(DatasetEvaluator):
    """Scores every image of a registered dataset once, however the images were shared between ranks.

    Args:
        protocol: a key of PROTOCOLS.
        output_dir: where to write the detections and the scores, if anywhere.
    """

    def __init__(self, *, dataset_name: str, protocol: str = "aitod", output_dir: str | None = None) -> None:
        self.dataset_name = dataset_name
        self.protocol = get_protocol(protocol)
        self.output_dir = output_dir
        self.records = in_scoring_order(get_records(dataset_name))
        self.classes = Classes.from_metadata(MetadataCatalog.get(dataset_name))
        self._index_of = {record["image_id"]: i for i, record in enumerate(self.records)}
        self.reset()

    def reset(self) -> None:
        self._detections: dict[int, Detections] = {}

    def process(self, inputs: list[dict[str, Any]], outputs: list[dict[str, Any]]) -> None:
        for item, output in zip(inputs, outputs, strict=True):
            image = self._index_of[item["image_id"]]
            self._detections[image] = Detections.from_instances(output["instances"], image)

    def evaluate(self) -> dict[str, dict[str, float]]:
        """On the main rank, the defined metrics under "bbox", in percent as is usual in Detectron2."""
        shares = comm.gather(self._detections)
        if not comm.is_main_process():
            return {}
        by_image = dict(sorted((image, found) for share in shares for image, found in share.items()))
        scores = score(self.records, Detections.join(list(by_image.values())), self.classes.names, self.protocol)
        logger.info(f"{self.dataset_name}, {len(self.records)} images. {scores}\n")

        if self.output_dir is not None:
            write_json(asdict(scores), Path(self.output_dir) / "scores.json")
            write_coco_results(
                (({"image_id": self.records[image]["image_id"]}, found) for image, found in by_image.items()),
                [{"category_id": category} for category in self.classes.ids],
                Path(self.output_dir) / "coco_instances_results.json",
            )
        metrics = scores.metrics | {f"AP-{name}": row["AP"] for name, row in scores.per_class.items()}
        return {"bbox": {name: 100 * value for name, value in metrics.items() if not math.isnan(value)}}
