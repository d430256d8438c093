# Coloured point clouds, stage 2 of 2: LoRA learns to follow instructions.
# Run point_clouds_1_align first. Its encoder keeps training, at a lower rate.
#   mmdata train recipes/point_clouds_2_lora.yaml dataset.mesh_dir=FOLDER
# The model, mesh_tokens and the encoder's fields and width must be those of stage 1.
model: HuggingFaceTB/SmolLM2-135M-Instruct
init_from: runs/point_clouds_1_align
transform: {max_seq_len: 2048, mesh_tokens: 16}

dataset:
  _component_: mmdata.pointllm_dataset
  data_files: PointLLM_complex_instruction_70K.json
  mesh_dir: data/8192_npy
  mesh_transform:
    _component_: mmdata.transforms.Compose
    transforms:
      - _component_: mmdata.transforms.Normalize
      - {_component_: mmdata.transforms.SamplePoints, n: 1024, seed: 0}
  packed: true
eval_dataset:
  _component_: mmdata.pointllm_dataset
  data_files: PointLLM_brief_description_val_200_GT.json
  mesh_dir: ${dataset.mesh_dir}
  mesh_transform: ${dataset.mesh_transform}

store: stores/point_cloud_instructions
mesh_encoder: {fields: [colors], width: 512, learning_rate: 2.0e-4}
lora: {r: 32, lora_alpha: 64}

training:
  output_dir: runs/point_clouds_2_lora
  num_train_epochs: 3
  per_device_train_batch_size: 4  # packs
  per_device_eval_batch_size: 32
  learning_rate: 2.0e-4
  lr_scheduler_type: cosine
  warmup_steps: 0.03
  eval_strategy: epoch
  save_steps: 500
  save_total_limit: 2
  resume_from_checkpoint: true
