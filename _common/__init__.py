"""What every voxwarp package needs: errors, progress, safe writing and the cache."""
