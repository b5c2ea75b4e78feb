"""`coatprint-train mfa` and `distil`, on small random models of CLIP's and SigLIP's architectures."""

import itertools
import json
import shutil
import string

import numpy as np
import pytest
import torch
import transformers
from farms import metrics, train
from torch.nn import functional as F

from coatprint.errors import CoatprintError
from coatprint.inference.bundle import Bundle
from coatprint.inference.devices import Devices
from coatprint.inference.embedder import Embedder
from coatprint_export import cli as export_cli
from coatprint_export import from_run
from coatprint_training import cli, trainer
from coatprint_training.architectures import load_model
from coatprint_training.embedder.evaluation import vectors_of
from coatprint_training.mfa import scoring, texts
from coatprint_training.mfa.adapter import identity_loss
from coatprint_training.mfa.backbone import load_backbone
from coatprint_training.mfa.learner import Learner
from coatprint_training.mfa.model import ImageEncoder
from coatprint_training.mfa.reading import read_photos
from coatprint_training.mfa.recipes import settle
from coatprint_training.mfa.training import metadata_of
from coatprint_training.mfa.words import Words
from coatprint_training.runs import Run, packed
from seasons import write_seasons

SMALL = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture(scope="module")
def backbones(tmp_path_factory):
    letters = [each + end for each in string.ascii_lowercase + string.digits + ".," for end in ("", "</w>")]
    vocabulary = {each: number for number, each in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    tokenizer = transformers.CLIPTokenizer(vocab=vocabulary, merges=[])
    text = SMALL | {"vocab_size": len(vocabulary), "max_position_embeddings": 110}
    text |= {"bos_token_id": len(letters), "eos_token_id": len(letters) + 1, "pad_token_id": len(letters) + 1}
    parts, folders = {"text_config": text, "vision_config": SMALL | {"image_size": 48, "patch_size": 16}}, {}
    torch.manual_seed(0)
    for config in (transformers.CLIPConfig(**parts, projection_dim=24), transformers.SiglipConfig(**parts)):
        folders[config.model_type] = tmp_path_factory.mktemp(config.model_type)
        for each in (transformers.AutoModel.from_config(config), tokenizer):
            each.save_pretrained(folders[config.model_type])
    return folders


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_seasons(tmp_path_factory.mktemp("seasons"), ("Ayrshire", "Holstein"), 7, 6, pixels=64)


@pytest.fixture
def brief(data, backbones):
    return ("mfa", data, "--backbone", backbones["clip"], "--size=32x64", "--epochs=1", "--tuned-blocks=1")


@pytest.mark.parametrize("kind", ["clip", "siglip"])
def test_untrained_it_computes_what_the_library_does(data, backbones, kind):
    model, pictures = (
        load_backbone(str(backbones[kind])).model,
        torch.randint(256, (2, 32, 64, 3), dtype=torch.uint8),
    )
    processor = {"clip": transformers.CLIPImageProcessor, "siglip": transformers.SiglipImageProcessor}[kind]
    pixels = processor(do_resize=False, do_center_crop=False)(
        pictures.flip(3).permute(0, 3, 1, 2), return_tensors="pt"
    )
    expected = model.get_image_features(**pixels, interpolate_pos_encoding=True).pooler_output
    encoder = ImageEncoder(
        model, settle(read_photos(data), 1, {"size": (64, 32), "tuned_blocks": 1}).mfa
    ).eval()
    assert torch.allclose(encoder.tuned(encoder.frozen(pictures))[:, 32:], expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["clip", "siglip"])
def test_learned_tokens_stand_where_the_name_would(backbones, kind):
    backbone = load_backbone(str(backbones[kind]))
    ids = backbone.tokenizer("a b c d", add_special_tokens=False)["input_ids"]
    tokens = backbone.model.text_model.embeddings.token_embedding.weight[ids][None]
    words = Words("hot", "day")
    learned = texts.encode(backbone, [words.prompt("x fox", texts.PLACEHOLDER)], tokens)
    assert torch.allclose(learned, texts.encode(backbone, [words.prompt("x fox", "a b c d")]), atol=1e-5)


def test_the_image_loss_is_equation_10(data, backbones):
    settings = settle(read_photos(data), 1, {"size": (32, 32), "recipe": "paper"})
    learner = Learner(ImageEncoder(load_backbone(str(backbones["clip"])).model, settings.mfa), settings, 2)
    pictures, animals = torch.randint(256, (4, 32, 32, 3), dtype=torch.uint8), torch.tensor([0, 0, 1, 1])
    losses = learner.losses(
        pictures, animals, torch.randn(2, 24), torch.randn(4, 2, 24), torch.randn(4, 4, 24)
    )
    features = learner.tuned(pictures).detach()
    apart = [[float((a - b).norm()) for b in features] for a in features]
    hardest = [apart[n][n ^ 1] - min(apart[n][n ^ 2], apart[n][n ^ 3]) + 0.3 for n in range(4)]
    assert losses["triplet loss"].item() == pytest.approx(np.maximum(hardest, 0).mean(), abs=1e-4)
    assert losses["identity loss"].item() == pytest.approx(
        identity_loss(learner.classifier(features), animals).item()
    )
    reaching = {
        name
        for name, loss in losses.items()
        if torch.autograd.grad(loss, learner.tuned.stem.places, retain_graph=True, allow_unused=True)[0]
        is not None
    }
    assert reaching == {"identity loss", "triplet loss", "image-to-metadata loss"}


def test_whitening_finds_the_identity_under_a_pose_that_hides_it(data, backbones):
    encoder = ImageEncoder(
        load_backbone(str(backbones["siglip"])).model, settle(read_photos(data), 1, {}).mfa
    )
    torch.manual_seed(0)
    animals, poses = torch.arange(80).repeat(6), torch.randn(3, 64)
    features = 9 + torch.randn(80, 64)[animals] + 3 * torch.randn(480, 3) @ poses
    known = animals < 40

    def nearest_is_her():
        vectors = encoder.vectors(features[~known])
        nearest = (vectors @ vectors.T).fill_diagonal_(-1).argmax(1)
        return (animals[~known][nearest] == animals[~known]).float().mean()

    encoder.centre(features[known])
    before = nearest_is_her()
    encoder.whiten(features[known], animals[known])
    assert before < 0.4 < 0.7 < nearest_is_her()


@pytest.mark.parametrize("kind", ["clip", "siglip"])
def test_a_run_from_before_salience_and_whitening_computes_what_it_did(tmp_path, data, backbones, kind):
    model, run = load_backbone(str(backbones[kind])).model, Run(tmp_path / "run")
    run.begin(settings := settle(read_photos(data), 1, {"size": (64, 32), "tuned_blocks": 1}))
    run.architecture.write_text(model.config.to_json_string(use_diff=False))
    encoder = ImageEncoder(model, settings.mfa).eval()
    pictures = torch.randint(256, (2, 32, 64, 3), dtype=torch.uint8)
    encoder.centre(torch.randn(9, encoder.manifest_fields["dimensions"]))
    tokens = encoder.tuned.pool.norm(encoder.tuned.blocks(encoder.frozen(pictures)))
    own, aligned = (tokens[:, 0], tokens[:, 0]) if kind == "clip" else (tokens.mean(1), tokens)
    expected = F.normalize(encoder.neck(torch.cat([own, encoder.tuned.pool.head(aligned)], dim=1)))

    def without(*names):
        kept = {name: each for name, each in encoder.state_dict().items() if name not in names}
        (run.folder / "weights.safetensors").write_bytes(packed(kept))
        return load_model(run)

    assert torch.allclose(without("tuned.pool.salience", "whitening")(pictures), expected, atol=1e-5)
    with pytest.raises(CoatprintError, match="do not fit"):
        without("whitening")


def test_the_papers_recipe(data):
    settings = settle(photos := read_photos(data), None, {"recipe": "paper"})
    assert (settings.backbone, settings.batch, settings.weight_decay) == (
        "openai/clip-vit-base-patch16",
        16,
        1e-4,
    )
    assert (settings.mfa.size, settings.mfa.tuned_blocks) == ((128, 256), None)
    assert settings.steps == 50 * len(photos.of(photos.species, "train")) / 16
    assert [settings.rate(epoch / 50) for epoch in (0, 9, 10, 49)] == pytest.approx(
        [1e-6, 1e-6, 1e-7, 1e-10], rel=1e-6, abs=0
    )


def test_the_control_shuffles_the_same_metadata(data):
    photos = read_photos(data)
    true, shuffled = (metadata_of(photos, settle(photos, 1, {"shuffled": each})) for each in (False, True))
    assert sorted(true) == sorted(shuffled)
    assert np.mean([a == b for a, b in zip(true, shuffled, strict=True)]) < 0.15


@pytest.mark.usefixtures("unplotted")
@pytest.mark.parametrize("baseline", ["fine-tune", "reid-aw"])
def test_no_identity_or_metadata_reaches_a_querys_or_a_gallerys_feature(
    tmp_path, data, brief, monkeypatch, baseline
):
    seen, retrieve = [], scoring.retrieve
    monkeypatch.setattr(scoring, "retrieve", lambda *given: seen.append(given) or retrieve(*given))
    monkeypatch.setattr(trainer, "VALIDATIONS", 1)
    changed = shutil.copytree(data, tmp_path / "changed")
    images = json.loads((changed / "holstein.json").read_text())["images"]
    for number, each in enumerate(images):
        split, name = each["img_path"].split("\\")
        if split != "train":
            each["img_path"], each["metadata"] = (
                f"{split}\\{'ab'[number % 2]}_X_{number}.jpg",
                {"temperature": 40},
            )
            (changed / "Holstein" / split / name).rename(
                changed / "Holstein" / each["img_path"].replace("\\", "/")
            )
    (changed / "holstein.json").write_text(json.dumps({"images": images}))
    for folder in (data, changed):
        train(
            "mfa",
            folder,
            *brief[2:],
            "--species=holstein",
            "--baseline",
            baseline,
            "--out",
            tmp_path / folder.name / "run",
        )
    (queries, theirs, gallery, _), (other_queries, others, other_gallery, _) = seen
    assert not np.array_equal(theirs, others)
    assert np.array_equal(queries, other_queries)
    assert np.array_equal(gallery, other_gallery)


def test_a_run_learns_exports_and_is_distilled(tmp_path, data, backbones, monkeypatch, undrawn):
    undrawn.undo()
    monkeypatch.setattr(from_run, "CALIBRATION_COWS", 12)
    backbone, run, student = (
        shutil.copytree(backbones["siglip"], tmp_path / "mine"),
        tmp_path / "run",
        tmp_path / "student",
    )
    train(
        "mfa",
        data,
        "--backbone",
        backbone,
        "--size=32x64",
        "--epochs=12",
        "--learning-rate=1e-3",
        "--out",
        run,
    )
    shutil.rmtree(backbone)
    losses = Run(run).curves()["identity loss"]
    assert losses[-1][1] < 0.7 * losses[0][1]
    assert 0 < metrics(run)["map"] <= 1 >= metrics(run)["cmc1"]
    assert (run / "report.html").read_text().count("<img") > 10
    assert export_cli.main([str(run), "--out", str(tmp_path / "bundle")]) == 0
    assert str(tmp_path) not in (tmp_path / "bundle" / "manifest.json").read_text()
    queries, gallery = scoring.queries_and_gallery(read_photos(data), "Holstein")
    embedder = Embedder(Bundle.open(tmp_path / "bundle"), Devices("cpu"))
    given = [
        (embedder(map(each.picture, range(len(each)))), np.array([photo.animal for photo in each]))
        for each in (queries, gallery)
    ]
    scores = scoring.retrieve(*itertools.chain(*given)).scores()
    assert scores["map"] == pytest.approx(metrics(run)["species"]["Holstein"]["map"], abs=0.05)

    train("distil", run, "--epochs=1", "--batch=16", "--out", student)
    assert vectors_of(load_model(Run(student)), [queries.picture(0)]).shape == (1, 128)
    assert metrics(student)["map"] > metrics(run)["map"]  # It began as the starter, and its teacher as noise.
    assert "calibration" in metrics(student)["thresholds"]


@pytest.mark.usefixtures("unplotted")
def test_each_table_is_one_command_and_they_share_their_runs(tmp_path, brief, capsys):
    def table(name, *more):
        train(*brief, "--table", name, "--runs=1", "--out", tmp_path, *more)
        return json.loads((tmp_path / f"table-{name}.json").read_text())

    second = table("2", "--species=Holstein")
    assert list(second) == [
        "zero-shot",
        *(f"{b}{a}" for b in ("fine-tune", "clip-reid", "reid-aw") for a in ("", " gated TCF")),
    ]
    assert len({each["map"] for each in second.values()}) > 2
    one = ("--baseline=fine-tune", "--species=Holstein")
    assert list(table("3", one[0])["fine-tune"]["species"]) == ["Holstein"]
    assert (tmp_path / "ayrshire-to-holstein" / "fine-tune").exists()
    assert list(fourth := table("4", *one)) == [
        f"fine-tune {each} TCF" for each in ("basic", "cross", "gated")
    ]
    assert fourth["fine-tune gated TCF"] == second["fine-tune gated TCF"]
    assert [each.split()[2] for each in table("5", *one)] == ["T", "C", "F", "TC", "TF", "CF", "TCF"]
    control = table("control", *one, "--runs=2")["fine-tune gated TCF shuffled"]
    assert control["map_ci95"][0] <= control["map"] <= control["map_ci95"][1]
    assert "+/-" in capsys.readouterr().out


@pytest.mark.usefixtures("unplotted")
def test_a_run_that_stops_in_its_second_stage_resumes(tmp_path, brief, monkeypatch):
    arguments = [*map(str, brief), "--baseline=clip-reid", "--recipe=paper", "--out", str(tmp_path / "run")]
    with monkeypatch.context() as stopped:
        stopped.setattr(Learner, "losses", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        assert cli.main(arguments) == 130
    monkeypatch.setattr(texts.PromptLearner, "losses", None)
    assert cli.main(arguments) == 0
    assert (metrics(tmp_path / "run")["steps"], metrics(tmp_path / "run")["prompt_steps"]) == (3, 1)
    assert cli.main([*arguments, "--runs=2"]) == 1


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--species=Moa"], "no species Moa. It has: Ayrshire, Holstein"),
        (["--size=40x64"], "multiples of 16"),
        (["--baseline=zero-shot", "--fusion=basic"], "no adapter"),
        (["--fusion=none", "--shuffled"], "Only the adapter"),
        (["--table=3", "--species", "Ayrshire", "Holstein"], "has none left"),
        (["--table=4", "--baseline=zero-shot"], "compares adapters"),
        (["--backbone=/nowhere"], "Cannot load /nowhere"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(tmp_path, brief, capsys, more, message):
    assert cli.main([*map(str, brief), *more, "--out", str(tmp_path / "run")]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
