"""What every voxwarp package needs: the exception types and safe file writing."""
