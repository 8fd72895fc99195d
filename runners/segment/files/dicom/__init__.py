"""DICOM in and out. pydicom reads the tags, and every frame is placed and scaled by its own.

sources.py   the files of a folder, a zip or a DICOMDIR
tags.py      each frame of a file as a `Slice`
volumes.py   which slices make a volume, and choosing one
stack.py     a volume's grid; uneven and missing slices
pixels.py    decoding
read.py      all of these in turn
write.py     writing labels, through seg.py or rtstruct.py
derived.py   the tags that those take from the scan; codes.py has the structures' codes
"""
