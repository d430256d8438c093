# A full fine-tune on conversations about charts, on several GPUs.
# The weights and the optimizer are sharded over the GPUs.
#   torchrun --nproc-per-node 8 -m mmdata train recipes/cauldron_full_fsdp.yaml
model: HuggingFaceTB/SmolVLM-Instruct
transform:
  max_seq_len: 2048
  processor_kwargs: {do_image_splitting: false}

dataset:
  _component_: mmdata.the_cauldron_dataset
  subset: chartqa
  split: train[:98%]
  packed: true
eval_dataset:
  _component_: mmdata.the_cauldron_dataset
  subset: ${dataset.subset}
  split: train[98%:]

store: stores/cauldron
mesh_encoder: null
lora: null
# The language model and the connector train. Freeze `connector` too, and the store caches image features.
freeze: [vision_tower]

training:
  output_dir: runs/cauldron_full_fsdp
  fsdp: true
  activation_checkpointing: true
  num_train_epochs: 2
  per_device_train_batch_size: 1  # packs, on each GPU
  per_device_eval_batch_size: 16
  learning_rate: 1.0e-5
  lr_scheduler_type: cosine
  warmup_steps: 0.03
  eval_strategy: epoch
  save_steps: 100
  save_total_limit: 2
  resume_from_checkpoint: true
