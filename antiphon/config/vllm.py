"""Warns of, or refuses by name, the arguments of vLLM that Antiphon does not have.

In these lists a bare name is a switch, `name=` takes a value and `name+` takes several. What
follows `=` is a pattern for the values that ask for nothing but what Antiphon does anyway.
"""

import argparse
import contextlib
import json
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from antiphon.config.flags import flag_of
from antiphon.errors import StartupError

_TUNING = "it tunes machinery that Antiphon does not have"

# By why they change no result.
_IGNORED_BY_ENGINE = {
    "sleep and weight updates are always there in Python, and a server has them with "
    "--enable-controls": """enable_sleep_mode sleep_mode_backend= sleep_mode_offload_cudagraph
        weight_transfer_config= enable_cumem_allocator enable_nccl_comm_suspend""",
    "reasoning is always parsed": "reasoning_parser=",
    "a request's priority always counts": "scheduling_policy=",
    "drafts come from earlier tokens": "speculative_config= spec_method= spec_model= spec_tokens=",
    "only a server has names for its models": "served_model_name+",
    "no request names a file or an address": "allowed_local_media_path= allowed_media_domains+",
    "Antiphon has logs and metrics of its own": """aggregate_engine_logging use_tqdm_on_load
        show_hidden_metrics_for_version= per_request_spec_decode_metrics= kv_cache_metrics
        kv_cache_metrics_sample= custom_histogram_buckets= cudagraph_metrics enable_mfu_metrics
        enable_layerwise_nvtx_tracing enable_logging_iteration_details jit_monitor_mode=
        jit_monitor_verbose enable_mm_processor_stats ray_workers_use_nsight watchdog_config=""",
    _TUNING: """additional_config= allow_deprecated_quantization async_scheduling
        async_scheduling_depth= attention_backend= attention_config= code_revision= config_format=
        cache_aware_admission_threshold= cache_aware_admission_window= compilation_config=
        cpu_distributed_timeout_seconds= cudagraph_capture_sizes+ disable_custom_all_reduce
        disable_hybrid_kv_cache_manager distributed_timeout_seconds= dbo_decode_token_threshold=
        dbo_prefill_token_threshold= dbo_schedule= disable_nccl_for_dp_synchronization
        dp_sync_interval= enable_batch_sharded_sampling enable_chunked_prefill enable_dbo
        enable_extensible_kv_cache enable_flashinfer_autotune enable_hc_sp enable_prefill_hold
        enable_shm_tensor_arena encoder_cache_size= fail_on_environ_validation fully_sharded_loras
        enable_lora_embedding_modules ignore_patterns+ ir_op_priority= kernel_config=
        kv_cache_dtype_skip_layers+ kv_sharing_fast_prefill language_model_only linear_backend=
        long_prefill_token_threshold= long_prefill_token_threshold_adaptive lora_dtype=
        lora_split_k_reduction= max_async_kv_loads_per_step= max_cudagraph_capture_size=
        max_num_active_seqs= max_num_inflight_kv_loads= max_num_scheduled_tokens=
        max_parallel_loading_workers= model_impl= model_loader_extra_config= monokernel numa_bind
        numa_bind_cpus+ numa_bind_nodes+ optimization_level= performance_mode=
        pp_microbatch_min_tokens= prefill_hold_max_wait= prefill_hold_ttft_weight=
        prefill_schedule_interval= prefix_cache_retention_interval= prefix_caching_hash_algo=
        prefix_match_unit= pt_load_map_location= release_weight_page_cache renderer_num_workers=
        safetensors_load_strategy= safetensors_prefetch_block_size= skip_tokenizer_init
        safetensors_prefetch_num_threads= scheduler_reserve_full_isl shuffle_safetensors_files
        specialize_active_lora stream_interval= swa_bounded_replay ubatch_size= use_fp64_gumbel
        watermark=""",
    "it is for kinds of model that Antiphon does not load": """all2all_backend=
        all2all_timeout_seconds= diffusion_config= disable_chunked_mm_input engram_config=
        enable_mamba_cache_stochastic_rounding enable_mamba_shared_prefix_checkpoint
        enable_mixed_moe_lora_format enable_moe_shared_loras enable_tower_connector_lora
        gdn_prefill_backend= interleave_mm_strings kda_decode_backend= kda_prefill_backend=
        mamba_backend= mamba_block_size= mamba_cache_dtype= mamba_cache_philox_rounds= mamba_config=
        mamba_prefill_backend= mamba_ssm_cache_dtype= mamba_ssu_algorithm= max_expert_lora_rank=
        max_lora_cls_labels= mm_device_do_normalize mm_encoder_attn_backend= mm_encoder_attn_dtype=
        mm_encoder_fp8_scale_path= mm_encoder_fp8_scale_save_every_wrap
        mm_encoder_fp8_scale_save_margin= mm_encoder_fp8_scale_save_path= mm_encoder_tp_mode=
        mm_hasher_algorithm= mm_ipc_gpu_memory_gb= mm_processor_cache_gb= mm_processor_cache_type=
        mm_processor_device= mm_shm_cache_buffer_name= mm_shm_cache_max_object_size_mb=
        mm_tensor_ipc= moe_backend= replayssm_buffer_len= skip_mm_profiling
        sparse_indexer_topk_backend= use_replayssm video_pruning_method= video_pruning_rate=""",
}
_IGNORED_BY_SERVER = {
    "tool calls are always parsed": "enable_auto_tool_choice tool_call_parser= tool_strict_level=",
    "it is always on": """enable_prompt_tokens_details enable_request_id_headers enable_scale_out
        enable_server_load_tracking log_error_stack""",
    "a server's --log-level and --access-log set what is logged": """log_level= uvicorn_log_level=
        enable_log_deltas disable_uvicorn_access_log disable_access_log_for_endpoints=""",
    _TUNING: """anthropic_disabled_thinking_effort= api_server_count= cohere_format=
        chat_template_content_format= cohere_is_reasoning_model disable_fastapi_docs
        enable_flash_late_interaction enable_offline_docs endpoint_plugin_stop_timeout=
        h11_max_header_count= h11_max_incomplete_event_size= sse_keep_alive_interval=""",
}

# By what Antiphon does not offer, so that ignoring them would mislead.
_REFUSED_BY_ENGINE = {
    "expert parallelism": """enable_expert_parallel enable_ep_weight_filter enable_eplb eplb_config=
        expert_placement_strategy= enable_return_routed_experts""",
    "context parallelism": """prefill_context_parallel_size=1 decode_context_parallel_size=1
        dcp_comm_backend= dcp_q_replicate dcp_kv_cache_interleave_size=1
        cp_kv_cache_interleave_size=1""",
    "this way to spread a model; use worker_use_ray, or a server's --data-parallel-size": """
        distributed_executor_backend=mp|uni master_addr= master_port= nnodes=1 node_rank=
        data_parallel_size=1 data_parallel_rank= data_parallel_start_rank= data_parallel_size_local=
        data_parallel_address= data_parallel_rpc_port= data_parallel_backend=mp|ray
        data_parallel_coordinator_startup_timeout_seconds= data_parallel_hybrid_lb
        data_parallel_external_lb data_parallel_multi_port_external_lb enable_fault_tolerance
        fault_tolerance_config= enable_elastic_ep elastic_ep_max_dp_size=""",
    "a list of devices; use device or CUDA_VISIBLE_DEVICES": "device_ids+",
    "images": """limit_mm_per_prompt=[^1-9]* enable_mm_embeds mm_encoder_only mm_processor_kwargs=
        media_io_kwargs= default_mm_loras=""",
    "plugins": """io_processor_plugin= logits_processors+ reasoning_parser_plugin= scheduler_cls=
        worker_cls=auto worker_extension_cls= model_class_overrides=""",
    "offloading": """cpu_offload_gb= cpu_offload_params+ offload_backend=auto offload_group_size=
        offload_num_in_group=1 offload_params+ offload_prefetch_step=1 kv_offloading_size=
        kv_offloading_backend=""",
    "transfers of caches or weights between servers": """kv_transfer_config= kv_events_config=
        ec_transfer_config= ec_events_config= ec_manager_config= model_share_config=
        checkpoint_prepare_on_startup""",
    "changes to a checkpoint's settings; edit a copy of its files": """hf_overrides= hf_config_path=
        model_weights= convert=auto|none pooler_config= disable_sliding_window quantization_config=
        reasoning_config= lora_target_modules+ sleep_preserve_parameter_names+""",
    "this change to sampling or its reports": """logprobs_mode=raw_logprobs return_sampling_mask
        masked_token_ids+ enable_trace_replay watermark_config= aux_output_config=
        structured_outputs_config= tokens_only""",
    "a token as an argument; set HF_TOKEN": "hf_token=True",
    "a count of blocks; use kv_cache_memory_bytes": "num_gpu_blocks_override=",
    "this bound; use --max-queued-requests": "max_num_queued_reqs= max_num_queued_tokens=",
    "this setting; use a server's --drain-seconds": "shutdown_timeout=",
    "this profiler; use profile_dir": "profiler_config=",
    "tracing": "otlp_traces_endpoint= collect_detailed_traces+ logging_config=",
}
_REFUSED_BY_SERVER = {
    "this way to listen; put a proxy in front": """uds= root_path= grpc grpc_port= ssl_ca_certs=
        ssl_cert_reqs= ssl_ciphers= allow_credentials allowed_methods+ allowed_headers+""",
    "plugins": "middleware= tool_parser_plugin= tool_server=",
    "this way to spread a model; use --data-parallel-size": """headless
        headless_client_handshake_address= data_parallel_supervisor_port=
        dp_supervisor_probe_interval_s= dp_supervisor_probe_timeout_s=
        dp_supervisor_probe_failure_threshold=""",
    "this as a setting; a request can ask for it": """return_tokens_as_token_ids
        enable_force_include_usage""",
    "this change to requests or replies": """trust_request_chat_template trust_request_mm_kwargs
        enable_prompt_token_ids reasoning_effort_map= response_role=assistant max_tokenize_tokens=
        exclude_tools_when_tool_choice_none enable_per_request_metrics mm_tensor_refs_config=
        enable_tokenizer_info_endpoint""",
    "this setting here; LLM and `antiphon serve` have it": "runner=auto|generate",
    "a log of replies": "enable_log_outputs",
    "a file of settings here; `antiphon serve` takes one": "config=",
}

_SHORT = {
    "-ac": "attention_config",
    "-asc": "api_server_count",
    "-cc": "compilation_config",
    "-dcp": "decode_context_parallel_size",
    "-dp": "data_parallel_size",
    "-ep": "enable_expert_parallel",
    "-O": "optimization_level",
    "-pp": "pipeline_parallel_size",
    "-q": "quantization",
    "-sc": "speculative_config",
    "-tp": "tensor_parallel_size",
}
_PREFIX = "vllm:"  # marks vLLM's flags in a namespace, where a script may have the same names
_NOTHING = ("None", "False", "0", "0.0", "", "[]", "{}")


class _Argument(NamedTuple):
    takes: str  # "", "=" or "+"
    neutral: str
    reason: str
    refused: bool


def _read(ignored: Mapping[str, str], refused: Mapping[str, str]) -> dict[str, _Argument]:
    return {
        name: _Argument(takes, neutral, reason, table is refused)
        for table in (ignored, refused)
        for reason, names in table.items()
        for name, takes, neutral in re.findall(r"(\w+)([=+]?)(\S*)", names)
    }


_OF_ENGINE = _read(_IGNORED_BY_ENGINE, _REFUSED_BY_ENGINE)
_ALL = _OF_ENGINE | _read(_IGNORED_BY_SERVER, _REFUSED_BY_SERVER)


def without_vllm_arguments(options: Mapping[str, Any], own: set[str]) -> dict[str, Any]:
    """Returns `options` less vLLM's arguments that are not our `own`. Each warns or is refused."""
    kept = {}
    for key, value in options.items():
        name = key.removeprefix(_PREFIX)
        if key in own or not (argument := _ALL.get(name)):
            kept[key] = value
        elif not argument.refused:
            warnings.warn(f"{name} is ignored: {argument.reason}", stacklevel=3)
        elif str(value) not in _NOTHING and not re.fullmatch(argument.neutral, str(value)):
            raise StartupError(f"{name} cannot be used: Antiphon does not offer {argument.reason}")
    return kept


def add_vllm_flags(parser: argparse.ArgumentParser, *, server: bool = False) -> None:
    """Let a command line written for vLLM parse. Call it after adding the parser's own flags."""
    shapes: dict[str, dict[str, Any]] = {
        "": {"action": argparse.BooleanOptionalAction},
        "=": {},
        "+": {"nargs": "+"},
    }
    for name, argument in (_ALL if server else _OF_ENGINE).items():
        if (flag := flag_of(name)) not in parser._option_string_actions:
            hidden: dict[str, Any] = {"default": argparse.SUPPRESS, "help": argparse.SUPPRESS}
            parser.add_argument(flag, dest=_PREFIX + name, **hidden | shapes[argument.takes])


def flags_of_vllm(args: argparse.Namespace) -> dict[str, Any]:
    return {key: value for key, value in vars(args).items() if key.startswith(_PREFIX)}


def normalize_flags(words: Sequence[str]) -> Iterator[str]:
    """Rewrites vLLM's other spellings of flags: `-tp`, `-O3`, `--a_b` and `--config.key`."""
    rest = iter(words)
    for word in rest:
        head, equals, value = re.sub(r"^-O(\d)$", r"-O=\1", word).partition("=")
        flag, *keys = head.split(".")
        name = _SHORT.get(flag) or (flag[2:].replace("-", "_") if flag.startswith("--") else "")
        if name and keys:
            nested: Any = value if equals else next(rest, "")
            with contextlib.suppress(ValueError):
                nested = json.loads(nested)
            for key in reversed(keys):
                nested = {key: nested}
            equals, value = "=", json.dumps(nested)
        yield flag_of(name) + equals + value if name else word
