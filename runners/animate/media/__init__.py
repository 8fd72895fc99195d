"""Pictures, clips, cameras and sound, in and out. It knows nothing of faces."""
