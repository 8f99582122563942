"""Values for the `accelerator_type` option."""

_PREFIXES = {
    "NVIDIA_TESLA_": "V100 P100 T4 P4 K80 A10G",
    "NVIDIA_": "L4 L40S A100 A100-40G A100-80G H100 H200 H20 B200 B300 GB200 GB300 RTX-PRO-6000",
    "GOOGLE_": "TPU-V2 TPU-V3 TPU-V4 TPU-V5P TPU-V5LITEPOD TPU-V6E TPU-V7X",
    "": "AMD-Instinct-MI100 AMD-Instinct-MI210 AMD-Instinct-MI300A Intel-GAUDI aws-neuron-core",
}

globals().update(
    (prefix + value.upper().replace("-", "_"), value)
    for prefix, values in _PREFIXES.items()
    for value in values.split()
)
