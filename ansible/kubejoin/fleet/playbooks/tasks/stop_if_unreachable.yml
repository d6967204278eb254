# max_fail_percentage counts only hosts that have failed. any_errors_fatal is no way out: ansible-core 2.19 then
# counts an unreachable host twice, and goes on to the next batch (executor/playbook_executor.py).
- name: Stop at a host that cannot be reached
  ansible.builtin.fail:
    msg: "The host cannot be reached: {{ kubejoin_outcome.msg }}"
  when: kubejoin_outcome is unreachable
