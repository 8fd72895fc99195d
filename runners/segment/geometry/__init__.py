"""Where voxels lie and how they move: affines, resampling, and volumes computed on demand."""
