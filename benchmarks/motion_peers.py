"""What motion projects do today: numpy-quaternion and SciPy to resample, then NumPy or a full smplx mesh for joints.

Runs in the peers' environment. `answers` writes the independent results that the tests compare with:

    .venv-peers/bin/python benchmarks/motion_peers.py '{"task": "answers", "path": "tests/motion/answers.npz"}'
"""

import common
import motion_data
import numpy as np
import quaternion
from motion_data import PARENTS
from scipy.interpolate import CubicSpline


def resample(poses, trans, fps, target=60, at_once=True):
    before, after = np.arange(len(poses)) * (1 / fps), np.arange(0, len(poses) / fps, 1 / target)
    turns = quaternion.unflip_rotors(quaternion.from_rotation_vector(poses.reshape(len(poses), -1, 3)), axis=0)
    if at_once:
        turns = quaternion.squad(turns, before, after)
    else:
        turns = np.stack([quaternion.squad(joint, before, after) for joint in turns.T], axis=1)
    return quaternion.as_rotation_vector(turns).reshape(len(after), -1), CubicSpline(before, trans)(after)


def numpy_joints(model, by_quaternions):
    """Like ours, it reduces the model once and never touches the mesh."""
    base = model["J_regressor"][:22] @ model["v_template"]
    basis = np.tensordot(model["J_regressor"][:22], model["shapedirs"][:, :, :10], 1)

    def joints(poses, trans, betas):
        rest = base + basis @ betas
        local = quaternion.from_rotation_vector(poses.reshape(-1, 22, 3).swapaxes(0, 1))
        local = local if by_quaternions else quaternion.as_rotation_matrix(local)
        world, places = [local[0]], [trans + rest[0]]
        for j, parent in enumerate(PARENTS[1:], 1):
            turn, bone = world[parent], rest[j] - rest[parent]
            if by_quaternions:
                moved = quaternion.as_vector_part(turn * quaternion.from_vector_part(bone) * turn.conjugate())
            world.append(turn * local[j] if by_quaternions else turn @ local[j])
            places.append(places[parent] + (moved if by_quaternions else turn @ bone))
        return np.stack(places, axis=1)

    return joints


def mesh_joints(model, block, dtype="float32"):
    """smplx's linear blend skinning, which human_body_prior and so EM-POSE call."""
    import torch
    from smplx.lbs import lbs

    def tensor(array):
        return torch.from_numpy(np.ascontiguousarray(array, dtype))

    vertices, count = model["weights"].shape
    parents = torch.tensor([-1, *model["kintree_table"][0, 1:].tolist()])
    parts = [model["v_template"], model["shapedirs"][:, :, :10], model["posedirs"].reshape(3 * vertices, -1).T]
    arguments = [*map(tensor, [*parts, model["J_regressor"]]), parents, tensor(model["weights"])]

    @torch.inference_mode()
    def joints(poses, trans, betas):
        full = tensor(np.pad(poses, ((0, 0), (0, 3 * count - 66))))
        found = [lbs(tensor(betas).expand(len(rows), -1), rows, *arguments)[1][:, :22] for rows in full.split(block)]
        return torch.cat(found).numpy() + trans[:, None]

    return joints


def convert(route, setting, fps, clips, save=None):
    """Returns output frames a second on one core."""
    common.one_core()
    model = motion_data.body_model(mesh=route == "mesh")
    at_once, choice = setting
    if route == "mesh":
        import torch

        torch.set_num_threads(1)
    joints = mesh_joints(model, choice) if route == "mesh" else numpy_joints(model, choice)

    def one(poses, trans, betas):
        poses, trans = resample(poses, trans, fps, at_once=at_once)
        return poses, trans, joints(poses, trans, betas)

    return motion_data.time_conversion(one, fps, clips, save)


def answers(path):
    rng, model = np.random.default_rng(7), motion_data.body_model(vertices=60, mesh=True)
    saved = {f"model/{key}": model[key] for key in ("v_template", "shapedirs", "J_regressor", "kintree_table")}
    # Lengths at which rounding adds a frame, and the rates that AMASS has.
    cases = [(2, 30, 60), (3, 100, 60), (46, 120, 60), (23, 60, 60), (25, 250, 20), (9, 59.9999885559082, 60)]
    for number, (frames, fps, target) in enumerate([*cases, (11, 120.00004578, 90), (5, 24, 60)]):
        # Steps from tiny to large, angles past pi, and a root whose vector wraps around.
        steps = rng.normal(size=(frames, 22, 3)) * np.geomspace(1e-4, 0.8, 22)[:, None]
        poses = rng.normal(size=(22, 3)) * 1.5 + steps.cumsum(axis=0)
        poses[:, 0] = [[0, 0, (3 + 0.1 * frame + np.pi) % (2 * np.pi) - np.pi] for frame in range(frames)]
        given = {
            "poses": poses.reshape(frames, 66),
            "trans": rng.normal(size=(frames, 3)),
            "betas": rng.normal(size=10),
        }
        given = {name: array.astype(np.float32) for name, array in given.items()}
        poses, trans, betas = (array.astype(np.float64) for array in given.values())
        poses, trans = resample(poses, trans, fps, target, at_once=False)
        joints = mesh_joints(model, 1000, "float64")(poses, trans, betas)
        found = {"rates": np.array([fps, target]), "new_poses": poses, "new_trans": trans, "joints": joints}
        saved |= {f"{number}/{name}": array for name, array in (given | found).items()}
    np.savez_compressed(path, **saved)
    return len(saved)


if __name__ == "__main__":
    common.serve(convert, answers)
