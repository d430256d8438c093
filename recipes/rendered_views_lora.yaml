# A stock vision model sees each of your meshes as four rendered images.
# The result is a plain peft adapter. A row looks like this:
#   {"part": "bracket", "scan": "17.ply", "defects": ["crack", "burr"]}
#   mmdata train recipes/rendered_views_lora.yaml dataset.source=FILE eval_dataset.source=FILE \
#     dataset.scan_dir=FOLDER
model: HuggingFaceTB/SmolVLM-256M-Instruct
transform:
  max_seq_len: 1024
  processor_kwargs: {do_image_splitting: false}

dataset:
  # Any builder works. This one shows how to write your own: it is builders/inspections.py, with
  # transforms/inspection_messages.py, in the working directory.
  _component_: builders.inspections.inspection_dataset
  source: data/inspections/train.jsonl
  scan_dir: data/inspections/scans
  # The views are the same in each epoch, so they are rendered and pass the vision tower only once.
  mesh_transform: {_component_: mmdata.transforms.RenderViews, views: 4, size: 512, up: z}
eval_dataset:
  _component_: builders.inspections.inspection_dataset
  source: data/inspections/test.jsonl
  scan_dir: ${dataset.scan_dir}
  mesh_transform: ${dataset.mesh_transform}

store: stores/rendered_views
mesh_encoder: null
lora: {r: 16, lora_alpha: 32}

training:
  output_dir: runs/rendered_views_lora
  num_train_epochs: 3
  per_device_train_batch_size: 16
  per_device_eval_batch_size: 16
  learning_rate: 2.0e-4
  lr_scheduler_type: cosine
  warmup_steps: 0.03
  eval_strategy: epoch
  save_steps: 200
  save_total_limit: 2
  resume_from_checkpoint: true
