"""Both runners in a browser: a few HTTP routes on loopback, and a page that uses them.

server.py                       how the studio starts and ends
routes.py, live.py              the HTTP routes and the live socket
loopback.py, guard.py           the port, who may ask, and how much they may send
animation.py, segmentation.py   from requests to calls of `Animator` and `Segmenter`
jobs.py, files.py               what the studio keeps while it runs
page/                           plain HTML, CSS and JavaScript
"""
