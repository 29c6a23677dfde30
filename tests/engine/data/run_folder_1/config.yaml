dataloader:
  evaluator: {_target_: dome_detr_d2.evaluation.TinyObjectEvaluator, dataset_name: '${dataset.eval}', protocol: auto}
  preprocessing: {_target_: dome_detr_d2.data.preprocessing.Preprocessing, bands: '${dataset.bands}', levels: '${dataset.levels}', overlap: 0.25, size: '${dataset.crop_size}', stretch: false, tile: '${.size}'}
  test:
    _target_: dome_detr_d2.data.loaders.EvalLoader
    batch_size: 4
    dataset: {_target_: dome_detr_d2.data.registration.get_records, name: '${dataset.eval}'}
    num_workers: 0
    rendering: ${dataloader.preprocessing}
  train:
    _target_: dome_detr_d2.data.loaders.TrainLoader
    dataset: {_target_: dome_detr_d2.data.registration.get_records, name: '${dataset.train}'}
    mapper:
      _target_: dome_detr_d2.data.mapper.TrainingMapper
      absolute_density: ${oc.select:model.neck.defe.absolute,false}
      augmentations:
      - {_target_: dome_detr_d2.data.crops.ObjectCrop, around_objects: 0.6, size: '${dataset.crop_size}', tries: 3}
      - {_target_: detectron2.data.transforms.RandomFlip}
      - {_target_: detectron2.data.transforms.RandomBrightness, intensity_max: 1.2, intensity_min: 0.8}
      - {_target_: detectron2.data.transforms.RandomContrast, intensity_max: 1.2, intensity_min: 0.8}
      cached_images: ${dataset.fitted.cached_images}
      rendering: ${dataloader.preprocessing}
    most_empty: 0.3333333333333333
    num_workers: 0
    steps_per_image: ${dataset.fitted.steps_per_image}
    total_batch_size: 2
dataset:
  bands: null
  crop_size: 96
  eval: custom_val
  fitted: {anchor_size: 7.0, cached_images: 27, crop_size: 128, eval_period: 2600, max_iter: 8000, max_queries: 60, num_queries: 10, steps_per_image: 1}
  levels: null
  path: data
  train: custom_train
lr_multiplier:
  _target_: dome_detr_d2.engine.optimizer.with_warmup
  max_iter: ${train.max_iter}
  scheduler: {_target_: fvcore.common.param_scheduler.LinearParamScheduler, end_value: 0.0, start_value: 1.0}
  warmup_iters: 40
model:
  _target_: dome_detr_d2.modeling.DomeDETR
  backbone:
    _target_: dome_detr_d2.modeling.SlimHGNetV2
    depth: 1
    hidden: [4, 4, 4, 4]
    outputs: [8, 8, 8, 8]
    stem: 8
  criterion:
    _target_: dome_detr_d2.modeling.Criterion
    dense: {_target_: dome_detr_d2.modeling.DenseSupervision, tokens: 4}
    drfl: {_target_: dome_detr_d2.modeling.DRFL, beta: 0.3, form: released}
    focal: false
    matcher: {_target_: dome_detr_d2.modeling.OverlapMatcher, min_iou: 0.4}
    weights: {ddf: 1.5, drfl: 20.0, fgl: 0.15, giou: 2.0, l1: 5.0, vfl: 1.0}
  decoder: {_target_: dome_detr_d2.modeling.Decoder, feedforward: 8, heads: 2, num_classes: '${..num_classes}', num_layers: 1, width: '${..width}'}
  denoiser: null
  duplicate_iou: 0.5
  neck:
    _target_: dome_detr_d2.modeling.Neck
    defe: {_target_: dome_detr_d2.modeling.DeFE, absolute: true, width: '${...width}'}
    fusion: {_target_: dome_detr_d2.modeling.Fusion, depth: 1, feedforward: '${...decoder.feedforward}', heads: '${...decoder.heads}', hidden: 4, width: '${...width}'}
    mwas: {_target_: dome_detr_d2.modeling.MWAS, feedforward: '${...decoder.feedforward}', heads: '${...decoder.heads}', width: '${...width}'}
    windows: {_target_: dome_detr_d2.modeling.WindowSelector, size: 4, spread: false, step: 0.01, threshold: 0.05}
  num_classes: 4
  queries:
    _target_: dome_detr_d2.modeling.QuerySelector
    anchor_size: ${dataset.fitted.anchor_size}
    border: 0.0
    num_classes: ${..num_classes}
    num_queries: ${dataset.fitted.num_queries}
    paqi: {_target_: dome_detr_d2.modeling.PAQI, max_iou: 0.9, max_queries: '${dataset.fitted.max_queries}', min_iou: 0.4, nms_rule: density}
    width: ${..width}
  width: 8
optimizer:
  _target_: dome_detr_d2.engine.muon.Muon
  lr: 0.0015
  matrix_gain: 5.0
  params: {_target_: dome_detr_d2.engine.optimizer.parameter_groups, backbone_lr: '${..lr}'}
  weight_decay: 0.03
train:
  accumulation_steps: 1
  checkpointer: {max_to_keep: 3, period: 1000}
  clip_norm: 0.1
  compile: false
  device: cpu
  ema: {decay: 0.99, ramp: 200}
  eval_period: ${dataset.fitted.eval_period}
  freeze_batch_norm: false
  init_checkpoint: ''
  log_period: 20
  max_iter: 2
  max_skipped_steps: 20
  output_dir: run
  pictures: false
  precision: auto
  seed: 0
