"""`pose.Scores` and `pose.CocoResults`, on a loader's batches."""

import itertools
import json
import pickle

import numpy as np
import pytest

from tfpipe import DataWarning, Schedule, pose

from support import poses

pytestmark = pytest.mark.filterwarnings("error::tfpipe.errors.DataWarning")

CAMERA = pose.Camera(poses.INTRINSICS, poses.ROTATION, poses.POSITION, poses.LENS)
SHAKEN = pose.Augment.only(shift=0.1, zoom=(0.8, 1.2), roll=30, flip=0.5)
ACTIONS = ["Directions", "Directions 1", "Directions_2", "TakingPhoto", "Photo 1", "take 1", "take 2"]
# How far the left wrist of each example is missed. The mean over its 17 joints is a 17th of that.
MISSES = np.array([17, 34, 51, 170, 340, 68, 85])
WRIST = pose.H36M.index("lwri")


def people(world=None, **options):
    world = poses.people(7) if world is None else world
    video = {"frames": np.arange(7), "tracks": np.zeros(7, int), "image_sizes": (240, 340), "activity_names": ACTIONS}
    return pose.Examples(options.pop("paths", None), None, pose.H36M, world, CAMERA, **video | options)


def missed():
    """Returns the people as a model sees them. Loaded like the true ones, their labels are its predictions."""
    world = poses.people(7)
    world[:, WRIST, 2] += MISSES
    examples = people(world)
    examples.boxes = people().boxes
    return examples


def crops(examples, schedule=None, **options):
    return pose.Loader(examples, schedule or Schedule(3, remainder="pad"), augment=SHAKEN, images=False, **options)


def windows(examples, target="middle", **options):
    window = pose.Window(3, target=target, ends="repeat", stride=3 if target == "whole" else 1)
    return pose.WindowLoader(examples, window, Schedule(2, remainder="pad"), flip=0.5, **options)


def scored(load, examples=None, **options):
    loader = load(examples or people())
    scores = pose.Scores(loader, **options)
    for batch, answer in zip(loader, load(missed()), strict=True):
        scores.add(answer["coords3d_true"], batch)
    return scores


@pytest.mark.parametrize("load", [crops, windows])
def test_totals_and_actions_in_millimetres(load):
    scores = scored(load)
    found = {name: (round(each["mpjpe"], 2), each["poses"]) for name, each in scores.by("action").items()}
    assert found == {"Directions": (2, 3), "Photo": (15, 2), "take 1": (4, 1), "take 2": (5, 1)}
    assert scores.totals()["mpjpe"] == pytest.approx(45 / 7, abs=0.01)
    assert scores.totals()["pck"] == pytest.approx(1 - 2 / (7 * 17))
    assert scores.totals(mean_over="action")["mpjpe"] == pytest.approx(26 / 4, abs=0.01)


@pytest.mark.parametrize("framework", ["dataset", "torch"])
def test_batches_of_other_frameworks(framework):
    pytest.importorskip("torch" if framework == "torch" else "tensorflow")
    loader, scores = crops(people(), reversible=True), pose.Scores(pose.H36M, only="lwri")
    for batch, answer in zip(getattr(loader, framework)(), crops(missed()), strict=True):
        scores.add(answer["coords3d_true"], batch)
    assert scores.by("action")["Photo"]["mpjpe"] == pytest.approx(255, abs=0.01)


def test_whole_windows_count_each_frame_once():
    totals = scored(lambda examples: windows(examples, "whole")).totals()
    assert (totals["poses"], totals["mpjpe"]) == (7, pytest.approx(45 / 7, abs=0.01))


@pytest.mark.parametrize("load", [crops, lambda e: crops(e, reversible=True), lambda e: windows(e, reversible=True)])
def test_a_side_is_the_real_persons_in_flipped_rows(load):
    assert scored(load, only="left_wrist").totals()["mpjpe"] == pytest.approx(MISSES.mean(), abs=0.01)
    assert scored(load, only="rwri").totals()["mpjpe"] < 0.01


def test_a_side_is_refused_where_flips_do_not_show():
    with pytest.raises(ValueError, match="which rows are flipped.*reversible=True"):
        scored(windows, only="lwri")


def test_the_table():
    lines = [line.split("  ") for line in str(scored(crops)).splitlines()]
    lines = [[cell.strip() for cell in line if cell] for line in lines]
    assert lines[0] == ["action", "poses", "MPJPE", "N-MPJPE", "PA-MPJPE", "PCK", "AUC"]
    assert [line[:3] + line[5:6] for line in (lines[2], *lines[5:])] == [
        ["Photo", "2", "15.0", "94.1%"],
        ["mean over actions", "7", "6.5", "98.5%"],
        ["all poses", "7", "6.4", "98.3%"],
    ]


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"scene_names": list("aabbbbb")}, ["a", "b"]),
        ({"paths": [f"/images/TS{1 + (i > 1)}_{i:06}.jpg" for i in range(7)]}, ["TS1", "TS2"]),
        ({"paths": [f"/all/S{1 + (i > 1)}/video_0/frame_{i}.jpg" for i in range(7)]}, ["S1/video_0", "S2/video_0"]),
    ],
)
def test_sequences_are_scenes_or_videos(options, names):
    found = scored(crops, people(**options)).by("sequence")
    assert {name: each["poses"] for name, each in found.items()} == dict(zip(names, (2, 5), strict=True))


def test_shards_are_joined():
    first, second = (scored(lambda e, i=i: crops(e, Schedule(4, shard=(i, 2), remainder="pad"))) for i in range(2))
    first.update(pickle.loads(pickle.dumps(second)))
    assert first.totals() == pytest.approx(scored(crops).totals(), abs=0.01)
    with pytest.raises(ValueError, match="same joints, root, only and limit"):
        first.update(pose.Scores(pose.H36M, limit=100))


def test_a_whole_dataset_with_groups_of_ones_own():
    loader = crops(people(), Schedule(3, remainder="pad", epochs=1), as_supervised=True)
    scores = pose.Scores(people())
    scores.add(np.concatenate([batch[1] for batch in loader]), loader, groups=np.arange(9) < 2)
    assert {name: (each["poses"], each["mpjpe"]) for name, each in scores.by("group").items()} == {
        "False": (5, 0),
        "True": (2, 0),
    }


@pytest.mark.parametrize("root", ["pelvis", None])
@pytest.mark.parametrize("place", ["camera", "world"])
@pytest.mark.parametrize("load", [crops, windows])
def test_predictions_that_were_mapped_back(load, place, root):
    scores, loader = pose.Scores(pose.H36M, root, only="lwri"), load(people(), reversible=True)
    for batch, answer in zip(loader, load(missed(), reversible=True), strict=True):
        scores.add(pose.uncrop(answer["coords3d_true"], answer, place), batch, mapped_to=place)
    assert scores.totals()["mpjpe"] == pytest.approx(MISSES.mean(), abs=0.01)


@pytest.mark.parametrize("load", [crops, windows])
@pytest.mark.parametrize(("place", "said"), list(itertools.permutations([None, "camera", "world"], 2)))
def test_a_wrong_mapped_to_gets_a_warning(load, place, said):
    batch = load(people(), reversible=True).batch(0)
    predicted = pose.uncrop(batch["coords3d_true"], batch, place) if place else batch["coords3d_true"]
    with pytest.warns(DataWarning) as caught:
        pose.Scores(pose.H36M).add(predicted, batch, mapped_to=said)
    assert f"pass mapped_to={place!r}" in str(caught[-1].message)


@pytest.mark.parametrize("place", [None, "camera", "world"])
@pytest.mark.parametrize(("load", "unit"), [(crops, 1), (windows, 1000)])
def test_poor_models_get_no_warning(load, unit, place):
    batch, rng = load(people(), reversible=True).batch(0), np.random.default_rng(0)
    true = batch["coords3d_true"]
    upright = np.broadcast_to((poses.people(1) - poses.people(1)[:, :1]) @ poses.ROTATION.T / unit, true.shape)
    for predicted in (upright, *(rng.normal(0, size / unit, true.shape) for size in (0.5, 30, 1000))):
        predicted = pose.uncrop(predicted, batch, place, root_relative=True) if place else predicted
        pose.Scores(pose.H36M).add(predicted, batch, mapped_to=place)


@pytest.mark.parametrize(("load", "factor", "unit"), [(crops, 0.001, 1000.0), (windows, 1000, 1.0)])
def test_a_map_to_another_unit_must_say_so(load, factor, unit):
    batch, scores = load(people()).batch(0), pose.Scores(pose.H36M)
    batch["coords3d_true"] = batch["coords3d_true"] * factor
    predicted = batch["coords3d_true"] + np.outer(np.arange(17) > 0, [340 / unit, 0, 0])
    with pytest.raises(ValueError, match="millimetres_per_unit"):
        scores.add(predicted, batch)
    scores.add(predicted, batch | {"millimetres_per_unit": unit})
    assert (scores.totals()["mpjpe"], scores.totals()["pck"]) == pytest.approx((320, 1 / 17), abs=0.01)


@pytest.mark.parametrize("dropped", [(), ("rot_to_orig_cam", "rot_to_world")])
@pytest.mark.parametrize("kept", [[*range(1, 17), 0], [0, *range(4, 17)]])
def test_a_map_may_choose_joints_and_drop_fields(kept, dropped):
    scores = pose.Scores([pose.H36M[joint] for joint in kept], only="lwri")
    for batch, answer in zip(crops(people(), reversible=True), crops(missed()), strict=True):
        batch |= {name: batch[name][:, kept] for name in ("coords3d_true", "joint_validity_mask")}
        scores.add(answer["coords3d_true"][:, kept], {name: batch[name] for name in batch if name not in dropped})
    assert scores.totals()["mpjpe"] == pytest.approx(MISSES.mean(), abs=0.01)


def test_a_pooled_set_without_a_pelvis_has_the_middle_of_its_hips():
    """A hip is missed by 32 mm, so that middle moves by 16, and each of the 16 joints is 16 from its place."""
    parts = [people(), people().with_joints(pose.H36M[1:])]
    loader = pose.Loader(parts, Schedule(14), images=False)
    batch, scores = loader.batch(0), pose.Scores(parts)
    predicted = batch["coords3d_true"].copy()
    predicted[7:, pose.H36M.index("lhip"), 0] += 32
    scores.add(predicted, batch)
    assert (scores.totals()["poses"], scores.totals()["mpjpe"]) == (14, pytest.approx(8, abs=0.01))
    for source in (parts, parts[0], loader, loader.dataset()):
        found = pose.MPJPE(source)(batch["coords3d_true"], predicted, batch["joint_validity_mask"])
        assert float(found) == pytest.approx(8, abs=0.01)


def test_groups_from_a_list_of_tensors():
    torch = pytest.importorskip("torch")
    batch, scores = crops(people()).batch(0), pose.Scores(pose.H36M)
    scores.add(batch["coords3d_true"], batch, groups=list(torch.tensor([0, 5, 0])))
    assert {name: each["poses"] for name, each in scores.by("group").items()} == {"0": 2, "5": 1}


def test_poses_without_a_root_are_counted():
    world = poses.people(7)
    world[[1, 5], :2] = np.nan
    with pytest.warns(DataWarning, match="2 poses are left out, because their root is unknown"):
        assert scored(crops, people(world)).totals()["poses"] == 5


def test_scores_refuse_what_does_not_fit():
    batch, scores = crops(people()).batch(0), pose.Scores(pose.H36M)
    true = batch["coords3d_true"]
    for call, message in [
        (lambda: scores.add(batch, true), r"Call add\(predicted, batch\)"),
        (lambda: scores.add(true[:2], batch), r"are \[2, 17, 3\] and the true ones \[3, 17, 3\]"),
        (lambda: scores.add(true, {"x": true}), "no field 'coords3d_true'"),
        (lambda: scores.add(true, batch, groups=[1]), "each of the 3 rows"),
        (lambda: pose.Scores(pose.SMPL).add(true, batch), "has 17 joints, and these Scores 24"),
        (scores.totals, "No pose has been scored"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def average_precision(truth, results):
    pytest.importorskip("pycocotools")
    from pycocotools import coco, cocoeval

    annotations = coco.COCO(str(truth))
    evaluation = cocoeval.COCOeval(annotations, annotations.loadRes(results), "keypoints")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return evaluation.stats[0]


def collected(examples, schedule=None, **options):
    results = pose.CocoResults(examples, **options)
    for batch in crops(examples, schedule, side=(64, 48), reversible=True):
        results.add(batch["coords2d_true2d"], batch)
    return results


@pytest.fixture
def animals(tmp_path):
    points = np.dstack([poses.project(poses.people(7)), np.full((7, 17), 2)])
    entries = [
        {"id": i + 1, "image_id": 90 - i // 2, "category_id": 3 + i % 2 * 4, "keypoints": each.ravel(), "area": 900}
        | {"bbox": poses.box(each[:, :2]), "iscrowd": 0, "num_keypoints": 17}
        for i, each in enumerate(points)
    ]
    truth = {"info": {}, "annotations": entries, "images": [{"id": i, "file_name": f"{i}.jpg"} for i in range(87, 91)]}
    truth["categories"] = [{"id": i, "name": str(i), "keypoints": list(pose.COCO)} for i in (3, 7)]
    return poses.write_json(tmp_path / "truth.json", truth)


def test_true_labels_from_two_shards_have_an_ap_of_1(animals, tmp_path):
    examples = pose.read_coco(animals)
    first, second = (collected(examples, Schedule(4, shard=(i, 2), remainder="pad")) for i in range(2))
    with pytest.raises(ValueError, match="Only 4 of the 7 examples.*partial=True"):
        first.save(tmp_path / "results.json")
    assert not (tmp_path / "results.json").exists()
    assert average_precision(animals, first.save(tmp_path / "results.json", partial=True)) < 0.7
    first.update(pickle.loads(pickle.dumps(second)))
    assert average_precision(animals, first.save(tmp_path / "results.json")) == pytest.approx(1)


def test_true_labels_of_real_coco_have_an_ap_of_1(real_data, tmp_path):
    truth = json.loads((real_data / "coco/test_coco.json").read_text())
    results = collected(pose.read_coco(real_data / "coco/test_coco.json")).save(tmp_path / "results.json")
    assert average_precision(poses.write_json(tmp_path / "a.json", truth | {"info": {}}), results) == pytest.approx(1)


def test_a_detectors_boxes_keep_their_categories(animals, tmp_path):
    found = [
        each | {"score": 0.5} for each in json.loads(animals.read_text())["annotations"] if each["category_id"] == 7
    ]
    examples = pose.read_boxes(poses.write_json(tmp_path / "boxes.json", found), animals)
    results = collected(examples)
    results.save(tmp_path / "results.json")
    written = json.loads((tmp_path / "results.json").read_text())
    assert [(each["image_id"], each["category_id"], each["score"]) for each in written] == [
        (i, 7, 0.5) for i in (90, 89, 88)
    ]


def test_joints_in_another_order(animals, tmp_path):
    examples = pose.read_coco(animals).with_joints(pose.COCO[::-1])
    with pytest.warns(DataWarning, match="another order"):
        pose.CocoResults(examples)
    results = collected(examples, joint_names=pose.COCO).save(tmp_path / "results.json")
    assert average_precision(animals, results) == pytest.approx(1)


@pytest.fixture
def detected():
    """Returns results for four boxes of area 10,000, of which the last is in another image, and their batch."""
    boxes, scores = np.tile([0, 0, 100, 100], (4, 1)), [0.9, 0.8, 0.5, 0.1]
    examples = pose.Examples(list("aaab"), boxes, ["nose", "head"], image_ids=[5, 5, 5, 6], box_scores=scores)
    loader = pose.Loader(examples, Schedule(4), images=False, reversible=True)
    return pose.CocoResults(examples, category_id=2), loader.batch(0)


def test_rescoring_and_suppression_by_hand(detected, tmp_path):
    results, batch = detected
    # With sigmas of 0.1, a shift of 9 pixels has an OKS of exp(-81 / 800), 0.904, and one of 10 has 0.882.
    points = np.array(
        [[[20 + shift, 30, sure], [40 + shift, 50, 0.6]] for shift, sure in ((9, 0.2), (0, 1), (-10, 1), (0, 1))]
    )
    results.add(points, batch, mapped_to="image")

    def saved(**options):
        results.save(tmp_path / "results.json", **options)
        return json.loads((tmp_path / "results.json").read_text())

    first = {"image_id": 5, "category_id": 2, "keypoints": [29, 30, 0.2, 49, 50, 0.6], "score": pytest.approx(0.54)}
    assert saved()[0] == first
    assert [each["score"] for each in saved(suppress=0.9, sigmas=[0.1, 0.1])] == pytest.approx([0.64, 0.4, 0.08])
    with pytest.raises(ValueError, match="suppress needs sigmas="):
        saved(suppress=0.9)


def test_results_in_the_wrong_pixels_get_a_warning(animals):
    examples = pose.read_coco(animals)
    batch = crops(examples, side=(256, 192), reversible=True).batch(0)
    with pytest.warns(DataWarning, match="already. Pass mapped_to='image'"):
        pose.CocoResults(examples).add(pose.uncrop(batch["coords2d_true2d"], batch), batch)
    with pytest.warns(DataWarning, match="Leave mapped_to out"):
        pose.CocoResults(examples).add(batch["coords2d_true2d"], batch, mapped_to="image")
    for middle, spread in itertools.product((0, 100), (1, 20, 60)):
        poor = np.random.default_rng(0).normal(middle, spread, (3, 17, 2))
        pose.CocoResults(examples).add(poor, batch)
        pose.CocoResults(examples).add(pose.uncrop(poor, batch), batch, mapped_to="image")


def test_a_nan_is_written_as_plain_json(detected, tmp_path):
    results, batch = detected
    results.add(np.where(np.arange(4)[:, None, None] == 1, np.nan, np.full((4, 2, 2), 9)), batch)
    with pytest.warns(DataWarning, match="2 predicted joints hold NaN"):
        results.save(tmp_path / "results.json")
    assert json.loads((tmp_path / "results.json").read_text())[1]["keypoints"] == [50, 50, 0] * 2


def test_results_refuse_what_does_not_fit(detected):
    (results, batch), points = detected, np.full((4, 2, 2), 9)
    results.add(points, batch)
    for call, message in [
        (lambda: results.add(points, batch), r"Example 0 \(a\) was added before"),
        (lambda: results.add(points[:, :1], batch), r"must be \[4, 2, 2\]"),
        (lambda: results.add(points, batch | {"index_2d": np.arange(4)[::-1]}), "of other examples"),
        (lambda: results.add(np.full((4, 2, 3), 900), batch, mapped_to="image"), "like a depth"),
        (lambda: results.add(points, {"x_2d": points}), "reversible=True"),
        (lambda: pose.CocoResults(people()), "no image_ids"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
