dataloader:
  evaluator: {_target_: dome_detr_d2.evaluation.TinyObjectEvaluator, dataset_name: '${dataset.eval}', protocol: visdrone}
  preprocessing: {_target_: dome_detr_d2.data.preprocessing.Preprocessing, overlap: 0.25, size: '${dataset.input_size}', stretch: true, tile: 2000}
  test:
    _target_: dome_detr_d2.data.loaders.EvalLoader
    batch_size: 4
    dataset: {_target_: dome_detr_d2.data.registration.get_records, name: '${dataset.eval}'}
    num_workers: 2
  train:
    _target_: dome_detr_d2.data.loaders.TrainLoader
    dataset: {_target_: dome_detr_d2.data.registration.get_records, name: '${dataset.train}'}
    mapper:
      _target_: dome_detr_d2.data.mixing.MixingMapper
      absolute_density: ${oc.select:model.neck.defe.absolute,false}
      augmentations:
      - _target_: dome_detr_d2.data.views.RandomView
        size: ${dataset.input_size}
        strong_scales: [0.8, 0.9, 1.0, 1.0, 1.0, 1.1, 1.2]
        strong_share: ${train.strong_share}
      - {_target_: detectron2.data.transforms.RandomFlip}
      mixup: 0.2
      mosaic: 1.0
      strong_share: ${train.strong_share}
    num_workers: 4
    total_batch_size: 8
dataset: {eval: visdrone_val, input_size: 800, train: visdrone_train}
lr_multiplier:
  _target_: dome_detr_d2.engine.optimizer.with_warmup
  max_iter: ${train.max_iter}
  scheduler:
    _target_: fvcore.common.param_scheduler.MultiStepParamScheduler
    milestones: [80, 120]
    num_updates: 160
    values: [1.0, 0.8, 0.64]
  warmup_iters: 500
model:
  _target_: dome_detr_d2.modeling.DomeDETR
  backbone: {_target_: dome_detr_d2.modeling.TimmBackbone, name: hgnetv2_b0.ssld_stage1_in22k_in1k, weights: random}
  criterion:
    _target_: dome_detr_d2.modeling.Criterion
    drfl: {_target_: dome_detr_d2.modeling.DRFL, beta: 0.3, form: released}
    matcher: {_target_: dome_detr_d2.modeling.HungarianMatcher, class_weight: 2.0, giou_weight: 2.0, l1_weight: 5.0}
    weights: {ddf: 1.5, drfl: 1.0, fgl: 0.15, giou: 2.0, l1: 5.0, vfl: 1.0}
  decoder: {_target_: dome_detr_d2.modeling.Decoder, feedforward: 1024, heads: 8, num_classes: '${..num_classes}', num_layers: 3, width: '${..width}'}
  denoiser: {_target_: dome_detr_d2.modeling.Denoiser, budget: 100, label_noise: 0.25, max_objects: 500, num_classes: '${..num_classes}', width: '${..width}'}
  duplicate_iou: null
  neck:
    _target_: dome_detr_d2.modeling.Neck
    defe: {_target_: dome_detr_d2.modeling.DeFE, absolute: false, width: '${...width}'}
    fusion: {_target_: dome_detr_d2.modeling.Fusion, depth: 1, feedforward: '${...decoder.feedforward}', heads: '${...decoder.heads}', hidden: 64, width: '${...width}'}
    mwas: {_target_: dome_detr_d2.modeling.MWAS, feedforward: '${...decoder.feedforward}', heads: '${...decoder.heads}', width: '${...width}'}
    windows: {_target_: dome_detr_d2.modeling.WindowSelector, size: 10, spread: true, step: 0.01, threshold: 0.05}
  num_classes: 10
  queries:
    _target_: dome_detr_d2.modeling.QuerySelector
    anchor_size: 40.0
    border: 8.0
    num_classes: ${..num_classes}
    num_queries: 300
    paqi: {_target_: dome_detr_d2.modeling.PAQI, max_iou: 0.9, max_queries: 1500, min_iou: 0.4, nms_rule: density}
    width: ${..width}
  width: 256
optimizer:
  _target_: torch.optim.AdamW
  betas: [0.9, 0.999]
  fused: true
  lr: 0.0002
  params: {_target_: dome_detr_d2.engine.optimizer.parameter_groups, backbone_lr: 0.0001}
  weight_decay: 0.0001
train:
  accumulation_steps: 1
  checkpointer: {max_to_keep: 3, period: 809}
  clip_norm: 0.1
  compile: false
  device: auto
  ema: {decay: 0.9999, ramp: 1000}
  epochs: 160
  eval_epochs: 1
  eval_period: 809
  freeze_batch_norm: false
  init_checkpoint: ''
  log_period: 20
  max_iter: 129420
  max_skipped_steps: 20
  output_dir: output/train
  pictures: true
  precision: auto
  seed: 0
  strong_share: 0.75
