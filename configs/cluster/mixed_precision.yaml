# Train in bfloat16 where that is safe. Weights, scores and predictions stay in float32. Layer it over any config:
#   tcnet fit --config data.yaml --config configs/cluster/mixed_precision.yaml
trainer:
  precision: bf16-mixed # on GPUs older than Ampere, such as V100 and T4: 16-mixed. A V100 needs torch's CUDA 12.6 build.
