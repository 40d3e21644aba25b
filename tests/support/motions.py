"""Generated AMASS files, body models and BVH text, and plain references to compare with."""

import io

import numpy as np

PARENTS = (-1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19)
POSITIONS, ROTATIONS = "Xposition Yposition Zposition", "Zrotation Xrotation Yrotation"


def npz(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **{name: array for name, array in arrays.items() if array is not None})
    return buffer.getvalue()


def model_arrays(seed=0, joints=52, betas=16, vertices=30):
    rng = np.random.default_rng(seed)
    parents = [*PARENTS, *[20] * (joints - 22)]
    return {
        "v_template": rng.normal(size=(vertices, 3)),
        "shapedirs": rng.normal(size=(vertices, 3, betas)) / 20,
        "J_regressor": rng.dirichlet(np.full(vertices, 0.1), joints),
        "kintree_table": np.array([parents, range(joints)]).astype(np.uint32),
    }


def model_with_joints(rest):
    """`rest` maps some joints to their rest positions. The others are at the origin."""
    template = np.zeros((22, 3))
    template[list(rest)] = list(rest.values())
    return model_arrays(joints=22, vertices=22) | {"v_template": template, "J_regressor": np.eye(22)}


def amass_arrays(seed=0, frames=12, fps=120.0, gender="female", smplx=False):
    rng = np.random.default_rng(seed)
    arrays = {
        "poses": rng.normal(size=165 if smplx else 156) * 0.4 + rng.normal(size=(frames, 1)).cumsum(axis=0) / 50,
        "trans": rng.normal(size=(frames, 3)).cumsum(axis=0) / 50,
        "betas": rng.normal(size=16),
        "gender": np.array(gender),
        "mocap_frame_rate" if smplx else "mocap_framerate": np.array(fps),
    }
    return arrays | (
        {"markers_latent_vids": np.array({"C7": 1}, object)} if smplx else {"dmpls": np.zeros((frames, 8))}
    )


def amass(seed=0, frames=12, fps=120.0, gender="female", smplx=False, **changes):
    return npz(**amass_arrays(seed, frames, fps, gender, smplx) | changes)


def matrix(vector):
    """Rodrigues' formula."""
    angle = np.linalg.norm(vector)
    cross = np.cross(np.eye(3), np.divide(vector, angle or 1))
    return np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross


def kinematics(parents, pose, offsets):
    """Returns one frame's world positions and rotations, for parents that come before their children."""
    places, turns = [], []
    for parent, vector, offset in zip(parents, pose, offsets, strict=True):
        start, above = (places[parent], turns[parent]) if parent >= 0 else (0, np.eye(3))
        places.append(start + above @ offset)
        turns.append(above @ matrix(vector))
    return np.array(places), np.array(turns)


def smpl_joints(model, poses, trans, betas):
    """Goes through the shaped vertices, as the models' papers do."""
    rest = (model["J_regressor"] @ (model["v_template"] + model["shapedirs"][:, :, : len(betas)] @ betas))[:22]
    offsets = rest - np.concatenate([np.zeros((1, 3)), rest[list(PARENTS[1:])]])
    return np.array([kinematics(PARENTS, pose[:66].reshape(22, 3), offsets)[0] for pose in poses]) + trans[:, None]


def bvh(joints, rows, frame_time="0.0166667", frames=None):
    """`joints` lists (name, parent's index, offset, channels) depth first. Channels of None make an End Site."""

    def block(index, depth):
        name, parent, offset, channels = joints[index]
        pad = "\t" * depth
        head = "End Site" if channels is None else f"{'ROOT' if parent < 0 else 'JOINT'} {name}"
        lines = [pad + head, pad + "{", f"{pad}\tOFFSET {' '.join(map(str, offset))}"]
        lines += [] if channels is None else [f"{pad}\tCHANNELS {len(channels.split())} {channels}"]
        lines += [line for child, joint in enumerate(joints) if joint[1] == index for line in block(child, depth + 1)]
        return [*lines, pad + "}"]

    lines = ["HIERARCHY", *(line for i, joint in enumerate(joints) if joint[1] < 0 for line in block(i, 0))]
    lines += ["MOTION", f"Frames: {len(rows) if frames is None else frames}", f"Frame Time: {frame_time}"]
    return "\n".join([*lines, *(row if isinstance(row, str) else " ".join(map(str, row)) for row in rows), ""]).encode()


def figure(size=1):
    return [
        ("Hips", -1, (0, 0, 0), f"{POSITIONS} {ROTATIONS}"),
        ("Head", 0, (0, 60 * size, 0), ROTATIONS),
        ("LeftHand", 1, (50 * size, -10 * size, 0), ROTATIONS),
        ("", 2, (10 * size, 0, 0), None),
        ("RightFoot", 0, (-10 * size, -90 * size, 0), ROTATIONS),
    ]


def dance(seed=0, frames=120, size=1, frame_time="0.0166667"):
    """Returns a BVH file of `figure` whose channels swing smoothly."""
    rng = np.random.default_rng(seed)
    waves = 40 * np.sin(np.arange(frames)[:, None] * rng.uniform(0.03, 0.1, 15) + rng.uniform(0, 6, 15))
    return bvh(figure(size), (waves + 90 * (np.arange(15) == 1)).round(4).tolist(), frame_time)
