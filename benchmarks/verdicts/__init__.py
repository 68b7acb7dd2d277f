"""Judges patches from vLLM's commits on other versions of their files, and checks each verdict.

python -m benchmarks.verdicts CLONE [--seed 1] [--count 500] [--save FOLDER]
python -m benchmarks.verdicts CLONE --case COMMIT[:PATH] [--seed 1] [--save FOLDER]

CLONE is a full clone of vLLM. To measure another release of patchkit, run
`PYTHONPATH=ITS_SITE_PACKAGES:. python -P -m benchmarks.verdicts ...`.
"""
