def adapt_to_crops(model):
    """What a model that is trained briefly, on crops, does differently from the paper's."""
    model.neck.windows.spread = False  # A crop has few windows, so a dense one must not activate its neighbours.
    model.queries.border = 0.0  # Objects reach right to a crop's edge.
    model.duplicate_iou = 0.5
    model.queries.num_queries = "${dataset.fitted.num_queries}"
    model.queries.paqi.max_queries = "${dataset.fitted.max_queries}"
