# LoRA on your own rows with an image, a mesh, both or neither.
# A new mesh encoder trains with it. A row looks like this:
#   {"question": "Is the flange bent?", "answer": "Yes.", "picture": "17.jpg", "geometry": "17.stl"}
#   mmdata train recipes/mesh_image_lora.yaml dataset.source=FILE eval_dataset.source=FILE
model: HuggingFaceTB/SmolVLM-256M-Instruct
transform:
  max_seq_len: 1024
  mesh_tokens: 16
  processor_kwargs: {do_image_splitting: false}

dataset:
  _component_: mmdata.multimodal_instruct_dataset
  source: data/parts/train.jsonl
  column_map: {input: question, output: answer, image: picture, mesh: geometry}
  mesh_transform:
    _component_: mmdata.transforms.Compose
    transforms:
      # Points that no cell uses would shift the centre and the scale.
      - _component_: mmdata.transforms.Compact
      - _component_: mmdata.transforms.Normalize
      # Without a seed, it samples new points in each epoch, even from the store.
      - {_component_: mmdata.transforms.SamplePoints, n: 2048, surface: true}
      # A step of your own would go here. This one is transforms/jitter.py, in the working directory.
      # - {_component_: transforms.jitter.Jitter, sigma: 0.005}
eval_dataset:
  _component_: mmdata.multimodal_instruct_dataset
  source: data/parts/test.jsonl
  column_map: ${dataset.column_map}
  mesh_transform: ${dataset.mesh_transform}

store: stores/mesh_image
# The encoder is untrained, so it gets a higher rate. If every mesh has colours, add `fields: [colors]`.
mesh_encoder: {learning_rate: 1.0e-3}
lora: {r: 16, lora_alpha: 32}

training:
  output_dir: runs/mesh_image_lora
  num_train_epochs: 3
  per_device_train_batch_size: 16
  per_device_eval_batch_size: 32
  learning_rate: 2.0e-4
  lr_scheduler_type: cosine
  warmup_steps: 0.03
  eval_strategy: epoch
  save_steps: 200
  save_total_limit: 2
  resume_from_checkpoint: true
