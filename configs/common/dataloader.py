"""What all loaders share. A config adds the mapper's augmentations and a `dataset`."""

from detectron2.config import LazyCall as L

from dome_detr_d2.data import EvalLoader, TrainingMapper, TrainLoader, get_records
from dome_detr_d2.evaluation import TinyObjectEvaluator

dataloader = {
    "train": L(TrainLoader)(
        dataset=L(get_records)(name="${dataset.train}"),
        mapper=L(TrainingMapper)(augmentations=[], absolute_density="${oc.select:model.neck.defe.absolute,false}"),
        total_batch_size=8,
        max_iter="${train.max_iter}",
        seed="${train.seed}",
        num_workers=4,  # For each GPU. docs/cluster.md says how many samples they make.
    ),
    "test": L(EvalLoader)(dataset=L(get_records)(name="${dataset.eval}"), batch_size=4, num_workers=2),
    "evaluator": L(TinyObjectEvaluator)(dataset_name="${dataset.eval}", protocol="aitod"),
}
