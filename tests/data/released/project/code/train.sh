echo "{\"lr\": $LR}" > /output/metrics.json
