"""COCO and MPII files as annotation tools and detectors write them."""

import json

import numpy as np
import pytest
from PIL import Image

from tfpipe import DataError, DataWarning, Schedule, pose

from support import poses
from support.poses import coco

EYES = ["left_eye", "right_eye"]
BOTH = [10, 20, 2, 30, 60, 1]


@pytest.fixture
def write(tmp_path):
    return lambda content, name="a.json": poses.write_json(tmp_path / name, content)


def with_joints(names, skeleton=(), count=None):
    keypoints = [value for joint in range(count or len(names)) for value in (10 + joint, 20 + joint, 2)]
    person = {"id": 1, "image_id": 5, "category_id": 1, "bbox": [1, 2, 30, 40], "keypoints": keypoints}
    return coco() | {"categories": [{"id": 1, "keypoints": names, "skeleton": skeleton}], "annotations": [person]}


def test_real_coco_has_its_ids_and_sizes(real_data):
    people = pose.read_coco(real_data / "coco/test_coco.json")
    assert (people.image_ids[:3].tolist(), people.image_sizes[:2].tolist()) == (
        [785, 40083, 40083],
        [[425, 640], [333, 500]],
    )


@pytest.mark.parametrize(
    ("image", "size", "ids"),
    [
        ({"id": 5.0, "height": 240.0, "width": "340"}, [240, 340], [5]),
        ({"id": "5", "height": 240}, [0, 0], [5]),
        ({"id": "frame-5", "height": -1, "width": -1}, [0, 0], None),
    ],
)
def test_sizes_and_ids_are_given_only_where_they_are_numbers(write, image, size, ids):
    person = coco(image_id=image["id"])["annotations"][0]
    people = pose.read_coco(write(coco() | {"images": [image | {"file_name": "none.jpg"}], "annotations": [person]}))
    assert people.image_sizes.tolist() == [size]
    assert (None if people.image_ids is None else people.image_ids.tolist()) == ids


@pytest.mark.parametrize("skeleton", [[[1, 2], [2, 3]], [[0, 1], [1, 2]], [[1.0, 2.0], ["2", "3"]]])
def test_skeletons_count_from_one_or_zero(write, skeleton):
    assert pose.read_coco(write(with_joints(["a", "b", "c"], skeleton))).joints.edges == ((0, 1), (1, 2))


@pytest.mark.parametrize("skeleton", [[[1, 3], [16, 14]], [[0, 1], [2, 3]], [[1, 2, 3], [1]], [[-1, 2]], {"a": 1}, 7])
def test_a_skeleton_of_other_joints_gives_way_to_cocos_bones(write, skeleton):
    with pytest.warns(DataWarning, match="a.json: its skeleton names joints that it does not have"):
        people = pose.read_coco(write(with_joints(["left_shoulder", "left_elbow", "head"], skeleton)))
    assert people.joints.edges == ((0, 1),) and people.coords2d[0, 2].tolist() == [12, 22]


@pytest.mark.parametrize("named", [[], [f"joint{i}" for i in range(21)]])
def test_joint_names_replace_absent_or_surplus_ones(write, tmp_path, named):
    path = write(with_joints(named, [[20, 21]], count=17), "person_keypoints_train.json")
    with pytest.raises(DataError, match="have 51 values. Give joint_names= with 17 names"):
        pose.read_coco(path)
    people = pose.read("coco", tmp_path, joint_names=list(pose.COCO))
    assert people.joints == pose.COCO and people.coords2d[0, 16].tolist() == [26, 36]
    with pytest.raises(DataError, match="joint_names has 16 joints"):
        pose.read_coco(path, joint_names=pose.MPII)


def test_joint_names_serve_a_file_without_categories(write):
    whole = coco(keypoints=BOTH)
    del whole["categories"]
    assert pose.read_coco(write(whole), joint_names=["a", "b"]).coords2d.tolist() == [[[10, 20], [30, 60]]]


def test_joint_names_keep_the_files_bones(write):
    path = write(with_joints(["hand", "hand", "head"], [[1, 3]]))
    with pytest.raises(DataError, match="'hand' twice. Give joint_names="):
        pose.read_coco(path)
    assert pose.read_coco(path, joint_names=["lhan", "rhan", "head"]).joints.edges == ((0, 2),)


def test_a_category_is_chosen_where_their_keypoints_differ(write):
    whole = coco(category_id=1)
    whole["categories"] = [
        {"id": 1, "name": "cat", "keypoints": EYES},
        {"id": 2, "name": "owl", "keypoints": EYES[::-1]},
    ]
    assert pose.read_coco(write(whole)).joints.names == ("leye", "reye")
    whole["annotations"].append(whole["annotations"][0] | {"category_id": 2, "keypoints": BOTH})
    with pytest.raises(DataError, match="cat, owl have different keypoints. Choose one with category="):
        pose.read_coco(path := write(whole))
    for category in ("owl", 2):
        owls = pose.read_coco(path, category=category)
        assert (owls.joints.names, owls.coords2d.tolist()) == (("reye", "leye"), [[[10, 20], [30, 60]]])
    with pytest.raises(DataError, match="no category 'dog'. Its categories are cat, owl"):
        pose.read_coco(path, category="dog")


@pytest.mark.parametrize(
    "keypoints",
    [[[10, 20, 2], [0, 0, 0]], [10, 20, 0.9, 30, 60, -1], [10, 20, True, None, None, 2], ["10", "20", "2", 0, 0, 0]],
)
def test_other_ways_to_write_keypoints(write, keypoints):
    np.testing.assert_equal(pose.read_coco(write(coco(keypoints=keypoints))).coords2d, [[[10, 20], [np.nan] * 2]])


def test_numbers_as_text_change_nothing(write):
    whole = json.loads(json.dumps(coco(keypoints=BOTH)), parse_int=str)
    assert pose.read_coco(write(whole)).coords2d.tolist() == [[[10, 20], [30, 60]]]


def test_low_scores_are_labels_with_a_warning_until_min_score_is_set(write):
    path = write(coco(keypoints=[10, 20, 0.9, 30, 60, 0.05]))
    with pytest.warns(DataWarning, match=r"unless you set min_score: 1 \(annotation 1\)"):
        assert np.isfinite(pose.read_coco(path).coords2d).all()
    assert np.isfinite(pose.read_coco(path, min_score=0).coords2d).all()
    assert np.isfinite(pose.read_coco(path, min_score=0.5).coords2d[0, :, 0]).tolist() == [True, False]


@pytest.mark.parametrize("corner", [0, -1])
def test_several_visible_joints_in_the_corner_are_unknown(write, corner):
    whole = with_joints(["a", "b", "c"])
    whole["annotations"][0]["keypoints"][:2] = corner, corner
    assert np.isfinite(pose.read_coco(write(whole)).coords2d).all()
    whole["annotations"][0]["keypoints"][3:5] = corner, corner
    with pytest.warns(DataWarning, match="count as unknown: 1"):
        assert np.isfinite(pose.read_coco(write(whole)).coords2d[0, :, 0]).tolist() == [False, False, True]


def test_a_person_who_is_there_twice_is_counted(write):
    whole = coco()
    whole["annotations"].append(whole["annotations"][0] | {"id": 8})
    with pytest.warns(DataWarning, match=r"in their image twice.*: 1 \(annotation 8\)"):
        assert len(pose.read_coco(write(whole))) == 2


def sized(whole):
    return whole | {"images": [{"id": 5, "file_name": "a.jpg", "height": 240, "width": 340}]}


def test_coordinates_as_shares_of_the_image_are_refused(write):
    with pytest.raises(DataError, match="must be pixels"):
        pose.read_coco(write(sized(coco(keypoints=[0.1, 0.2, 2, 0.5, 0.9, 2]))))


def test_boxes_that_end_in_right_and_bottom_get_a_warning(write):
    with pytest.warns(DataWarning, match="right and bottom instead of width and height: 1"):
        pose.read_coco(write(sized(coco(bbox=[200, 20, 300, 220]))))
    assert len(pose.read_coco(write(sized(coco(bbox=[300, 20, 100, 220]))))) == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_changes_nothing(tmp_path, encoding):
    (tmp_path / "a.json").write_text(json.dumps(coco(keypoints=BOTH)), encoding)
    assert pose.read_coco(tmp_path / "a.json").coords2d.tolist() == [[[10, 20], [30, 60]]]


def test_an_image_that_exif_turns_to_the_annotated_size_was_not_resized(write, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    poses.save(tmp_path / "a.jpg", np.zeros((340, 240, 3), np.uint8), exif=exif)
    assert len(pose.read_coco(write(sized(coco())))) == 1
    poses.save(tmp_path / "a.jpg", np.zeros((340, 240, 3), np.uint8))
    with pytest.warns(DataWarning, match="Was it resized"):
        pose.read_coco(tmp_path / "a.json")


@pytest.mark.parametrize(
    ("file", "folder"),
    [
        ("annotations/person_keypoints_train2017_latest.json", "train2017"),
        ("annotations/annotations/person_keypoints_val2017.json", "val2017/val2017"),
        ("annotations/person_keypoints_default.json", "images/default"),
        ("annotations/subset.json", "val2017"),
        ("labels.json", "data"),
    ],
)
def test_the_image_folder_is_the_one_with_the_images(write, tmp_path, file, folder):
    poses.blank_images(tmp_path / "set" / folder, ["a.jpg"])
    poses.blank_images(tmp_path / "set/test", ["b.jpg"])
    people = pose.read_coco(write(coco(), f"set/{file}"))
    assert people.paths(np.array([0]))[0] == bytes(tmp_path / "set" / folder / "a.jpg")


def test_no_image_folder_is_guessed_among_two_with_the_same_names(write, tmp_path):
    for folder in ("depth", "rgb"):
        poses.blank_images(tmp_path / "set" / folder, ["a.jpg"])
    with pytest.raises(DataError, match="no image file"):
        pose.read_coco(write(coco(), "set/labels.json")).with_images("error")


def result(**changes):
    return {"image_id": 5, "category_id": 1, "bbox": [10, 20, 30, 40], "score": 0.9} | changes


def test_a_detectors_boxes_load_without_labels(write, tmp_path):
    poses.blank_images(tmp_path / "images", ["a.jpg"])
    results = write([result(), result(category_id=3), result(score=0.2, bbox=[1, 2, 3, 4])], "other/results.json")
    listing = write(sized(coco()))
    found = pose.read_boxes(results, listing)
    assert (found.boxes.tolist(), found.box_scores.tolist()) == ([[10, 20, 30, 40], [1, 2, 3, 4]], [0.9, 0.2])
    assert (found.image_ids.tolist(), found.image_sizes[0].tolist()) == ([5, 5], [240, 340])
    assert found.joints.names == ("leye", "reye") and not found.has_labels
    batch = pose.Loader(pose.read_boxes(results, listing, min_score=0.5, joint_names=pose.MPII), Schedule(4), side=8)
    assert batch.batch(0)["joint_validity_mask2d"].tolist() == [[False] * 16]


def test_a_min_score_that_leaves_nobody_gives_a_warning(write):
    listing = write(coco(keypoints=[10, 20, 0.9, 30, 60, 0.8]))
    with pytest.warns(DataWarning, match=r"min_score=50.* above every score.*: 1 \(annotation 1\)"):
        assert not pose.read_coco(listing, min_score=50)
    with pytest.warns(DataWarning, match="min_score=50 is above every score. The highest is 0.9"):
        assert not pose.read_boxes(write([result()], "other/results.json"), listing, min_score=50)


def test_the_boxes_of_an_annotation_file_load_too(write):
    whole = {"images": coco()["images"], "categories": [{"id": 1, "name": "dog"}, {"id": 2, "name": "person"}]}
    people = [{"image_id": 5, "category_id": kind, "bbox": [kind, 2, 3, 4]} for kind in (1, 2)]
    path = write(whole | {"annotations": [*people, people[1] | {"iscrowd": 1}]})
    found = pose.read_boxes(path)
    assert (found.boxes.tolist(), found.box_scores.tolist(), found.joints) == ([[2, 2, 3, 4]], [1], pose.COCO)
    assert pose.read_boxes(path, category="dog").boxes.tolist() == [[1, 2, 3, 4]]


def test_a_detector_that_counts_categories_from_zero_needs_the_option(write):
    files = write([result(category_id=0), result(bbox=[1, 2, 3, 4])], "results.json"), write(coco())
    with pytest.raises(DataError, match="its categories are 0, 1.*Give category="):
        pose.read_boxes(*files)
    found = pose.read_boxes(*files, category=0)
    assert (found.boxes.tolist(), found.category_ids.tolist()) == ([[10, 20, 30, 40]], [1])


@pytest.mark.parametrize(
    ("odd", "message"),
    [({"image_id": 6}, "image is not listed"), ({"bbox": [1, 2, 0, 4]}, "an area"), ({"score": None}, "or a score")],
)
def test_boxes_that_are_left_out_are_counted(write, odd, message):
    with pytest.warns(DataWarning, match=rf"{message}.*: 1 \(entry 1\)"):
        assert len(pose.read_boxes(write([result(), result(**odd), result()], "results.json"), write(coco()))) == 2


def test_results_need_the_file_that_lists_their_images(write):
    results = write([result(image_id=6)], "results.json")
    with pytest.raises(DataError, match="results.json: .*Give annotations="):
        pose.read_boxes(results)
    with pytest.raises(DataError, match="results.json: most of its images, such as 6, are not in .*a.json"):
        pose.read_boxes(results, write(coco()))
    for read in (pose.read_coco, pose.read_mpii):
        with pytest.raises(DataError, match="read_boxes"):
            read(results)


def test_a_detector_may_find_nobody(write):
    assert len(pose.read_boxes(write([], "results.json"), write(coco()))) == 0


def test_mpiis_test_list_is_boxes_alone(write, tmp_path):
    poses.mpii(tmp_path, "train", 2)
    write([{"image": "train0.jpg", "center": [101, 201], "scale": 2}], "annot/test.json")
    test, both = (pose.read("mpii", tmp_path, split) for split in ("test", "all"))
    assert (test.boxes.tolist(), test.has_labels) == ([[-100, 30, 400, 400]], False)
    assert both.has_labels and np.isfinite(both.coords2d).all(axis=(1, 2)).tolist() == [False, True, True]


@pytest.mark.parametrize("option", [{"joint_names": ["a"]}, {"detections": "a.npy"}, {"correct_s9": False}])
def test_options_of_other_datasets_are_refused(tmp_path, option):
    poses.mpii(tmp_path, "train", 1)
    with pytest.raises(ValueError, match=f"{next(iter(option))}=.* cannot apply to mpii"):
        pose.read("mpii", tmp_path, **option)
