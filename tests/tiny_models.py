import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, AutoProcessor

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def shrink(config, **more):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
    config.update(sizes | more)


def save_random(model_class, config, folder):
    torch.manual_seed(0)
    model = model_class.from_config(config, dtype=torch.float32)
    # The padding token, which also ends turns, would start at zero, where a frozen head can never pick it.
    torch.nn.init.normal_(model.get_output_embeddings().weight, std=0.5)
    model.save_pretrained(folder)


def save_tiny_vlm(folder):
    config = AutoConfig.from_pretrained(SMOLVLM)
    shrink(config.text_config, num_key_value_heads=1, head_dim=16, initializer_range=0.2)
    shrink(config.vision_config, image_size=32, patch_size=4)
    save_random(AutoModelForImageTextToText, config, folder)
    tile = {"longest_edge": 32}
    settings = {"do_image_splitting": False, "size": tile, "max_image_size": tile, "image_seq_len": 4}
    AutoProcessor.from_pretrained(SMOLVLM, **settings).save_pretrained(folder)
    return folder


def save_tiny_lm(folder):
    config = AutoConfig.from_pretrained(SMOLLM)
    shrink(config, num_key_value_heads=1, head_dim=16, initializer_range=0.2)
    save_random(AutoModelForCausalLM, config, folder)
    AutoProcessor.from_pretrained(SMOLLM).save_pretrained(folder)
    return folder
