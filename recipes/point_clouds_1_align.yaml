# Coloured point clouds, stage 1 of 2: the mesh encoder learns from captions.
# Unpack the clouds of RunsenXu/PointLLM, the files ID_8192.npy, into one folder.
#   mmdata train recipes/point_clouds_1_align.yaml dataset.mesh_dir=FOLDER
model: HuggingFaceTB/SmolLM2-135M-Instruct
transform: {max_seq_len: 1024, mesh_tokens: 16}

dataset:
  _component_: mmdata.pointllm_dataset
  data_files: PointLLM_brief_description_660K_filtered.json
  mesh_dir: data/8192_npy
  mesh_transform:
    _component_: mmdata.transforms.Compose
    transforms:
      - _component_: mmdata.transforms.Normalize
      # With a seed, the store keeps only these points. Without one, it would copy each whole cloud.
      - {_component_: mmdata.transforms.SamplePoints, n: 1024, seed: 0}
  packed: true
eval_dataset:
  _component_: mmdata.pointllm_dataset
  data_files: PointLLM_brief_description_val_200_GT.json
  mesh_dir: ${dataset.mesh_dir}
  mesh_transform: ${dataset.mesh_transform}

store: stores/point_cloud_captions
mesh_encoder: {fields: [colors], width: 512, learning_rate: 2.0e-3}
lora: null
freeze: [language_model]

training:
  output_dir: runs/point_clouds_1_align
  num_train_epochs: 1
  per_device_train_batch_size: 8  # packs
  per_device_eval_batch_size: 32
  lr_scheduler_type: cosine
  warmup_steps: 0.03
  eval_steps: 1000
  save_steps: 1000
  save_total_limit: 2
  resume_from_checkpoint: true
