"""The tests that llama-server passes and slotwise does not, by the reason. docs/llama-server.md says more of each.

A test is named with the line at which it stops, so that a failure anywhere else in it is not excused.
"""

DIFFERENCES = {
    "Slots share the context; --no-kv-unified divides it": {
        "test_server_props": 62,
        "test_server_slots": 94,
        "test_nocache_long_input_prompt": 277,
        "test_context_size_exceeded": 490,
        "test_context_size_exceeded_stream": 512,
        "test_ctx_shift_disabled_short_prompt": 59,
    },
    "Slots share cached tokens": {"test_slot_restore_draft_state": 179},
    "A client's mistake is a 400, and a picture in a tool's result is left out": {
        "test_anthropic_vision_format_accepted": 637,
        "test_anthropic_tool_result_with_image": 458,
        "test_anthropic_empty_messages": 780,
    },
    "An input to embed takes no pictures": {"test_vision_embeddings": 177, "test_vision_embeddings_oai_content": 204},
    "A slot with pictures is restored without the projector too": {"test_slot_restore_media_file_without_mmproj": 577},
    "Checkpoints stand at other places, and count toward --cache-ram": {
        "test_completion_checkpoint_kept_after_restore": 813
    },
    "A response that a limit cut is incomplete": {"test_responses_stream_with_llama_telemetry": 112},
    "A prefill's parts are joined as they will be in the history": {"test_chat_template_assistant_prefill": 179},
    "An effort that the template refuses becomes the nearest": {"test_reasoning_effort_rejected_by_template": 40},
    "A preflight names the headers, since * does not cover Authorization": {"test_cors_options": 107},
    "n_tokens_max is a gauge": {"test_metrics_prometheus_format": 75},
    "The test reads llama-server's own log": {"test_rerank_skips_prompt_cache": 65},
    "A model's id is its first alias, not the first in the alphabet": {"test_server_model_aliases_and_tags": 145},
    "A deferred tool is described in other words than LFM3's": {"test_deferred_tool_reference": 695},
    "Two assistant messages at the end are answered in a new turn": {"test_invalid_chat_completion_req": 345},
    "/metrics says that a sleeping model is not loaded": {"test_server_sleep_read_only_endpoints": 95},
    "--spec-synth-rates is refused by name": {
        "test_with_and_without_draft": 59,
        "test_synth_is_deterministic": 99,
        "test_synth_ignores_target_tokens": 121,
    },
    "build_info names slotwise": {"test_router_props": 24},
    "A cancelled request is a 499": {"test_stream_stop_during_model_load": 95},
    "The test needs llama-server's fake timings": {"test_router_queue_client_disconnect_keeps_model": 271},
    "A model's process has no port": {"test_router_child_refuses_browser_requests": 974},
    "/models does not show what a model was measured to need": {
        "test_router_memory_margin_measures_models": 328,
        "test_router_memory_margin_evicts_lru": 328,
    },
    "Sidecars are not listed, and llama-server's record of unfinished downloads is not read": {
        "test_router_download_sidecars": 740,
        "test_router_incomplete_sidecars": 827,
        "test_router_preset_model_sidecars": 854,
        "test_router_download_drops_stale_partials": 928,
    },
}


def explain(test: str, line: int | None) -> str | None:
    name = test.partition("::")[2].partition("[")[0]
    return next((reason for reason, tests in DIFFERENCES.items() if name in tests and tests[name] == line), None)
