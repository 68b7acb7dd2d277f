from vllm_patchkit import Report
from vllm_patchkit.runtime.receipts import blank_report


def test_a_bundles_blank_report_is_that_of_the_api():
    assert blank_report("/site") == Report(location="/site").to_json()
