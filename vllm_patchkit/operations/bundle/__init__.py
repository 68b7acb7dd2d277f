"""`bundle`: writes one bash script that carries all that it needs. Start at `make`.

An engine bundle runs `engine_job` in the container, and a frozen one `runtime/hook/frozen.py`. This
file stays empty, since an engine bundle compiles it on every run.
"""
