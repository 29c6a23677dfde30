from detectron2.config import LazyCall as L

from dome_detr_d2.config import auto, default
from dome_detr_d2.modeling import DenseSupervision, DensityPass, OverlapMatcher


def adapt_to_crops(model):
    """What a model that is trained briefly, on crops, does differently from the paper's."""
    model.neck.windows.spread = False  # A crop has few windows, so a dense one must not activate its neighbours.
    model.queries.border = 0.0  # Objects reach right to a crop's edge.
    model.duplicate_iou = 0.5
    model.density_pass = L(DensityPass)(channels=default(32), sizes=default(True))
    model.queries.num_queries = auto(model.queries.num_queries)  # Training raises these for crowded data.
    model.queries.paqi.max_queries = auto(model.queries.paqi.max_queries)
    model.preprocessing.update(size="${dataset.crop_size}", stretch=default(False), tile=default("${.size}"))
    model.preprocessing.update(bands="${dataset.bands}", levels="${dataset.levels}")
    model.preprocessing.resolution = "${oc.select:dataset.resolution,null}"


def learn_quickly(model):
    """Many queries and tokens learn from each object. Denoising then gains about as much as its time does in steps."""
    model.denoiser = None
    model.criterion.update(matcher=L(OverlapMatcher)(min_iou=0.4), dense=L(DenseSupervision)(tokens=4), focal=False)
    model.neck.defe.absolute = default(True)
    model.criterion.weights.drfl = 20.0


def adapt_to_small_crops(model):
    adapt_to_crops(model)
    model.neck.windows.size = 4  # 32 px.
    model.queries.anchor_size = auto(16.0)
    model.preprocessing.region_tiles = default(5)
