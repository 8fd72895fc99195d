"""Both runners in a browser: a few HTTP routes on loopback, and a page that uses them.

server.py                       how the studio starts and ends
routes.py, live.py, takes.py    the HTTP routes, and the sockets of the webcam
loopback.py, guard.py           the port, who may ask, and how much they may send
animation.py, segmentation.py   from requests to calls of `Animator` and `Segmenter`
jobs.py, activity.py            work in progress
results.py, files.py            finished jobs on disk, and the ids of their files and of uploads
page/                           plain HTML, CSS and JavaScript
"""
