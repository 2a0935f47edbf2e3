import json

import numpy as np
import pytest
import torch
from PIL import Image

import robustnas
from robustnas import UsageError
from robustnas.core.isolation import seeded
from robustnas.core.resizing import Resizing
from robustnas.models.hub import preprocessing_in
from robustnas.models.preprocessing import Preprocessing, of_timm
from robustnas.networks.logits import Adapter
from tests.support import patterned

transformers = pytest.importorskip("transformers")
NAMES = {0: "tabby, tabby cat", 1: "dog", 2: "fish", 3: "bird"}
PROCESSOR = {
    "image_processor_type": "ViTImageProcessor",
    "size": {"height": 8, "width": 8},
    "image_mean": [0.2, 0.4, 0.6],
    "image_std": [0.3, 0.2, 0.1],
}


def saved(folder, kind="ViTForImageClassification"):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ViTConfig(
        image_size=8, patch_size=4, id2label=NAMES, initializer_range=0.3, **sizes
    )
    with seeded(0):
        model = getattr(transformers, kind)(config).eval()
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(PROCESSOR))
    return model


def test_a_local_model_agrees_with_transformers_own_preprocessing(tmp_path):
    model, pixels = saved(tmp_path / "vit"), (255 * patterned(12)[0]).byte().permute(0, 2, 3, 1).numpy()
    pictures = [Image.fromarray(each) for each in pixels]
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path / "vit")
    expected = model(**processor(pictures, return_tensors="pt")).logits
    loaded = robustnas.load(f"hf:{tmp_path}/vit")
    torch.testing.assert_close(
        loaded(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255), expected, atol=1e-4, rtol=0
    )
    assert loaded.classes == list(NAMES.values())

    for index, (picture, label) in enumerate(zip(pictures, expected.argmax(1).tolist(), strict=True)):
        (folder := tmp_path / "photos" / ("Tabby_cat", "dog", "fish", "bird")[label]).mkdir(
            parents=True, exist_ok=True
        )
        picture.save(folder / f"{index}.png")
    result = robustnas.evaluate_saved(tmp_path / "vit", "clean", data=tmp_path / "photos")
    assert (result.images, result.accuracy["clean"], result.image_shape) == (12, 1, (3, 8, 8))


def test_a_backbone_gets_a_head_and_its_run_needs_no_transformers(data, tmp_path):
    backbone = saved(tmp_path / "vit", "ViTModel")
    with pytest.raises(UsageError, match="without a classifier"):
        robustnas.load(f"hf:{tmp_path}/vit")
    result = robustnas.train(
        f"hf:{tmp_path}/vit", data=data, out=tmp_path / "run", epochs=1, lr=1e-9, images=4
    )
    assert json.loads((tmp_path / "run/run.json").read_text())["settings"]["recipe"]["steps"] > 1
    loaded, images = robustnas.load(tmp_path / "run"), patterned(3)[0]
    assert loaded.classes == list("0123") and not any(
        "transformers" in type(m).__module__ for m in loaded.modules()
    )
    torch.testing.assert_close(loaded(images), result.network(images))
    np.testing.assert_allclose(
        loaded.vit.embeddings.cls_token.data, backbone.embeddings.cls_token.data, atol=1e-6
    )


def test_a_repositorys_own_code_never_runs(tmp_path):
    classes = {"AutoConfig": "own.Config", "AutoModelForImageClassification": "own.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(UsageError, match="never run"):
        robustnas.load(f"hf:{tmp_path}")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ViT", {"size": {"height": 32, "width": 32}}),
        ("ConvNext", {"size": {"shortest_edge": 32}, "crop_pct": 0.8}),
        ("DeiT", {"size": {"height": 40, "width": 40}, "crop_size": {"height": 32, "width": 32}}),
        ("MobileViT", {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}}),
        ("Perceiver", {"size": {"height": 32, "width": 32}, "crop_size": {"height": 40, "width": 40}}),
        ("EfficientNet", {"size": {"height": 32, "width": 32}, "include_top": True}),
    ],
)
def test_the_preprocessing_equals_that_of_transformers(tmp_path, kind, settings):
    config = {"image_processor_type": f"{kind}ImageProcessor", **settings}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(config))
    blobs = np.random.default_rng(0).integers(0, 256, (3, 4, 3), "uint8")
    photo = Image.fromarray(blobs).resize((320, 160), Image.Resampling.BICUBIC)
    expected = transformers.AutoImageProcessor.from_pretrained(tmp_path)(
        photo, return_tensors="pt"
    ).pixel_values
    found = preprocessing_in(str(tmp_path))
    pixels = torch.from_numpy(np.array(found.resizing.apply(photo, *found.size))).permute(2, 0, 1)[None] / 255
    ours = Adapter(torch.nn.Flatten(), found.normalisation, None, found.channel_order)(pixels)
    assert (ours - expected.flatten(1)).abs().mean() < 0.05 * expected.std()


def test_a_timm_model_has_the_preprocessing_of_its_config():
    config = {
        "input_size": [3, 224, 224],
        "interpolation": "bicubic",
        "crop_pct": 0.95,
        "mean": [0.5],
        "std": [0.2],
    }
    assert of_timm(config) == Preprocessing((224, 224), Resizing(0.95, True, "bicubic"), ([0.5], [0.2]))


def test_a_repository_without_a_preprocessor_needs_its_normalisation(data, tmp_path):
    saved(tmp_path / "vit")
    (tmp_path / "vit/preprocessor_config.json").unlink()
    with pytest.raises(UsageError, match="--mean"):
        robustnas.evaluate_saved(tmp_path / "vit", "clean", data=data)
    assert robustnas.evaluate_saved(tmp_path / "vit", "clean", data=data, mean="0.5", std="0.5").images == 40
