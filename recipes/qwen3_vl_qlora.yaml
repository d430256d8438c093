# QLoRA on Qwen3-VL, for your own rows with an image, a mesh, both or neither.
# It needs the extra `qlora`. A row looks like this:
#   {"question": "Is the flange bent?", "answer": "Yes.", "picture": "17.jpg", "geometry": "17.stl"}
#   mmdata train recipes/qwen3_vl_qlora.yaml dataset.source=FILE eval_dataset.source=FILE
model: Qwen/Qwen3-VL-8B-Instruct
model_kwargs:
  quantization_config:
    load_in_4bit: true
    bnb_4bit_quant_type: nf4
    bnb_4bit_use_double_quant: true
    bnb_4bit_compute_dtype: bfloat16
    # The tower is small, and runs once for each image, since the store caches its features.
    llm_int8_skip_modules: [model.visual, lm_head]
transform:
  max_seq_len: 2048
  mesh_tokens: 16
  # A token stands for 32 x 32 pixels, so an image takes at most 256.
  processor_kwargs: {max_pixels: 262144}

dataset:
  _component_: mmdata.multimodal_instruct_dataset
  source: data/parts/train.jsonl
  column_map: {input: question, output: answer, image: picture, mesh: geometry}
  mesh_transform:
    _component_: mmdata.transforms.Compose
    transforms:
      - _component_: mmdata.transforms.Compact
      - _component_: mmdata.transforms.Normalize
      - {_component_: mmdata.transforms.SamplePoints, n: 2048, surface: true}
eval_dataset:
  _component_: mmdata.multimodal_instruct_dataset
  source: data/parts/test.jsonl
  column_map: ${dataset.column_map}
  mesh_transform: ${dataset.mesh_transform}

store: stores/qwen3_vl
mesh_encoder: {learning_rate: 1.0e-3}
lora: {r: 16, lora_alpha: 32}

training:
  output_dir: runs/qwen3_vl_qlora
  num_train_epochs: 3
  per_device_train_batch_size: 4
  gradient_accumulation_steps: 4
  per_device_eval_batch_size: 8
  activation_checkpointing: true
  learning_rate: 2.0e-4
  lr_scheduler_type: cosine
  warmup_steps: 0.03
  eval_strategy: epoch
  save_steps: 200
  save_total_limit: 2
  resume_from_checkpoint: true
