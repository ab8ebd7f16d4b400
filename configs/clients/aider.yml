model: openai/local
openai-api-base: http://127.0.0.1:8080/v1
openai-api-key: none
show-model-warnings: false
