"""Windows of 2D keypoints over time, with 3D joints as their targets."""
