"""Prints the samples at a URL as JSON, as Prometheus's own parser reads them."""

import json
import sys
import urllib.request

from prometheus_client.openmetrics.parser import text_string_to_metric_families

with urllib.request.urlopen(sys.argv[1]) as page:
    families = text_string_to_metric_families(page.read().decode())
samples = [sample for family in families for sample in family.samples]
print(json.dumps({" ".join([one.name, *one.labels.values()]): one.value for one in samples}))
