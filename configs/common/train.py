from dome_detr_d2.config import default

train = {
    "output_dir": "output/train",
    "init_checkpoint": "",  # One of ours or one of the authors'. It replaces the backbone's ImageNet weights.
    "max_iter": 10000,
    "seed": default(0),  # -1 draws one.
    "device": "${dome.with_gpu:cuda,cpu}",  # Several processes run on the CPU only if you set it to "cpu".
    "precision": "auto",  # Mixed precision on CUDA, float32 on a CPU. Or float32, tf32, bfloat16, float16.
    "eval_precision": "tf32",  # As in `Predictor`: float32 on a CPU.
    "eval_exhaustive": False,  # Evaluation looks everywhere, whatever the density pass says.
    "eval_scale": None,  # Evaluation enlarges every image by this factor, instead of choosing each one's zoom.
    "compile": False,  # torch.compile. It takes minutes to start, and needs a C++ compiler.
    "accumulation_steps": 1,  # Each process works through its share of the batch in this many parts.
    "freeze_batch_norm": False,
    "sync_batch_norm": "auto",  # Between GPUs that have fewer than four images each. Or always, never.
    "clip_norm": 0.1,
    "max_skipped_steps": 20,  # This many non-finite steps in a row stop the run.
    "ema": {"decay": 0.9999, "ramp": 1000},
    "checkpointer": {"period": 1000, "max_to_keep": 3},
    "eval_period": 1000,  # 0 evaluates only at the end.
    "pictures": True,  # The curves, and those of the last evaluation.
    "log_period": 20,
    "hooks": [],  # Detectron2's `HookBase`s, on every rank.
    "writers": [],  # Its `EventWriter`s, on the main rank, besides the terminal, metrics.json and TensorBoard.
    "amp": {"enabled": "${dome.with_gpu:true,false}"},  # False makes the precision "auto" mean tf32.
    "ddp": {"broadcast_buffers": False, "find_unused_parameters": False},
}
