# Written by `mmdata demo`, which writes it anew each time. Edit a copy, and run it with `mmdata train`.
model: HuggingFaceTB/SmolVLM-256M-Instruct
# Samples of about 40 tokens are too short for fused attention to pay on a CPU.
model_kwargs: {attn_implementation: eager}

transform:
  max_seq_len: 128
  mesh_tokens: 4
  # One 256-pixel tile of 16 tokens an image, in place of up to 17 tiles of 64, so that a CPU keeps up.
  processor_kwargs:
    do_image_splitting: false
    size: {longest_edge: 256}
    max_image_size: {longest_edge: 256}
    image_seq_len: 16

dataset:
  _component_: mmdata.multimodal_instruct_dataset
  source: ${config_dir}/train.jsonl
  column_map: {input: question, output: answer, image: picture, mesh: geometry}
  mesh_transform:
    _component_: mmdata.transforms.Compose
    transforms:
      - _component_: mmdata.transforms.Compact
      - _component_: mmdata.transforms.Normalize
      - {_component_: mmdata.transforms.SamplePoints, n: 256, seed: 0}

eval_dataset:
  _component_: mmdata.multimodal_instruct_dataset
  source: ${config_dir}/test.jsonl
  column_map: ${dataset.column_map}
  mesh_transform: ${dataset.mesh_transform}
max_new_tokens: 6

store: ${config_dir}/store

mesh_encoder:
  fields: [temperature]
  learning_rate: 2.0e-3

lora: {r: 8, lora_alpha: 16, target_modules: [q_proj, v_proj]}

training:
  output_dir: ${config_dir}/run
  num_train_epochs: 1
  per_device_train_batch_size: 8
  per_device_eval_batch_size: 20
  learning_rate: 1.0e-3
  warmup_steps: 5
  logging_steps: 10
  seed: 0
