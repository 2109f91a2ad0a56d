// SPDX-License-Identifier: Apache-2.0
pragma solidity 0.8.28;

import {IERC20, SafeERC20} from "@openzeppelin/contracts/token/ERC20/utils/SafeERC20.sol";
import {ReentrancyGuardTransient} from "@openzeppelin/contracts/utils/ReentrancyGuardTransient.sol";

/// @title Balances in the chain's coin or in one token, and the only ways in and out.
/// @dev The token may return nothing, or keep a fee out of the amount sent. It must not shrink a balance on its
/// own, as a rebasing token does, or charge the sender more than the amount.
abstract contract Ledger is ReentrancyGuardTransient {
    using SafeERC20 for IERC20;

    event Deposited(address indexed account, uint256 amount);
    event Withdrawn(address indexed account, address to, uint256 amount);

    error InsufficientBalance(uint256 balance, uint256 needed);
    error WrongValue(uint256 sent, uint256 expected);
    error TransferFailed(address to);
    error InvalidRecipient(address account);

    address internal immutable _token;

    /// @dev The balance plus one, or zero if never used. A slot that goes back to zero costs 15,000 gas more.
    mapping(address account => uint256) private _stored;

    constructor(address token) {
        _token = token;
    }

    /// @notice Adds to an account's balance: the coin sent along, or as much of the caller's tokens as arrives.
    function deposit(address account, uint256 amount) external payable nonReentrant {
        _requireRecipient(account);
        uint256 coin = _token == address(0) ? amount : 0;
        require(msg.value == coin, WrongValue(msg.value, coin));
        if (_token != address(0)) {
            uint256 held = IERC20(_token).balanceOf(address(this));
            IERC20(_token).safeTransferFrom(msg.sender, address(this), amount);
            amount = IERC20(_token).balanceOf(address(this)) - held;
        }
        _credit(account, amount);
        emit Deposited(account, amount);
    }

    /// @notice Sends money out of the caller's balance. Nothing else sends any.
    function withdraw(address to, uint256 amount) external nonReentrant {
        _requireRecipient(to);
        _debit(amount);
        emit Withdrawn(msg.sender, to, amount);
        if (_token != address(0)) return IERC20(_token).safeTransfer(to, amount);
        (bool sent,) = to.call{value: amount}("");
        require(sent, TransferFailed(to));
    }

    /// @notice What an account can withdraw or spend. Escrow and stake are not in it.
    function getBalance(address account) public view returns (uint256) {
        uint256 stored = _stored[account];
        return stored == 0 ? 0 : stored - 1;
    }

    /// @dev Call it once in a payable function.
    function _takeValue() internal {
        if (msg.value == 0) return;
        require(_token == address(0), WrongValue(msg.value, 0));
        _credit(msg.sender, msg.value);
        emit Deposited(msg.sender, msg.value);
    }

    function _credit(address account, uint256 amount) internal {
        if (amount != 0) _stored[account] = getBalance(account) + amount + 1;
    }

    function _debit(uint256 amount) internal {
        if (amount == 0) return;
        uint256 balance = getBalance(msg.sender);
        require(balance >= amount, InsufficientBalance(balance, amount));
        _stored[msg.sender] = balance - amount + 1;
    }

    /// @dev Money for either of these could never be taken out again.
    function _requireRecipient(address account) internal view {
        require(account != address(0) && account != address(this), InvalidRecipient(account));
    }
}
