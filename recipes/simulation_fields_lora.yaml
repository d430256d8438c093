# LoRA on your own questions about the fields of huge simulation meshes.
# The model is text-only. A row looks like this:
#   {"input": "Does the flow separate?", "output": "Yes, behind the mirror.", "mesh": "case-17.vtu"}
# Convert the solver's files once, so that a mesh opens without being parsed:
#   mmdata convert FOLDER data/simulations/meshes --reorder
#   mmdata train recipes/simulation_fields_lora.yaml dataset.source=FILE eval_dataset.source=FILE
model: HuggingFaceTB/SmolLM2-135M-Instruct
transform: {max_seq_len: 1024, mesh_tokens: 32}

dataset:
  _component_: mmdata.multimodal_instruct_dataset
  source: data/simulations/train.jsonl
  mesh_dir: data/simulations/meshes
  mesh_transform:
    _component_: mmdata.transforms.Compose
    transforms:
      # First, so that the other fields are never read. Global values stay, for `mesh_globals`.
      - {_component_: mmdata.transforms.SelectFields, fields: "${mesh_encoder.fields}", keep_globals: true}
      # The size that this removes is kept as the global value `scale`, which the encoder gets.
      # It comes before the sampling, whose points seldom reach the far corners of a graded mesh.
      - {_component_: mmdata.transforms.Normalize, record: true}
      # Each cell is equally likely, so the points gather where the mesh is refined. For a domain, n can give
      # each part its own count: {interior: 4096, wall: 4096, "*": 256}.
      # With a seed the points are sampled once, so training reads only the store.
      - {_component_: mmdata.transforms.SamplePoints, n: 8192, weights: cells, seed: 0}
      # Put your own numbers here: mmdata.field_stats gives those of the training meshes.
      - _component_: mmdata.transforms.StandardizeFields
        stats:
          pressure: {mean: 101325, std: 500}
          velocity: {mean: [30, 0, 0], std: [10, 10, 10]}
eval_dataset:
  _component_: mmdata.multimodal_instruct_dataset
  source: data/simulations/test.jsonl
  mesh_dir: ${dataset.mesh_dir}
  mesh_transform: ${dataset.mesh_transform}

store: stores/simulation_fields
mesh_encoder:
  _component_: mmdata.PatchEncoder
  # Fields of the points or of the cells.
  fields: [pressure, velocity]
  globals: [scale]
  learning_rate: 1.0e-3
lora: {r: 16, lora_alpha: 32}

training:
  output_dir: runs/simulation_fields_lora
  num_train_epochs: 10
  per_device_train_batch_size: 16
  per_device_eval_batch_size: 16
  learning_rate: 2.0e-4
  lr_scheduler_type: cosine
  warmup_steps: 0.03
  eval_strategy: epoch
  save_steps: 200
  save_total_limit: 2
  resume_from_checkpoint: true
