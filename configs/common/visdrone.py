from dome_detr_d2.config import default


def adapt_to_visdrone(model):
    model.num_classes = default(10)
    model.preprocessing.tile = default(2000)  # The dataset's largest image.
